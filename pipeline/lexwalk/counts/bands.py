"""Writes count matrices as bands with about equal numbers of cells, and sums them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from lexwalk.execution.context import Context
from lexwalk.execution.jobs import Job, Part
from lexwalk.execution.layout import Layout
from lexwalk.kernels.counting import RowBuffer, sum_rows
from lexwalk.store import matrices
from lexwalk.store.directory import Directory, Manifest
from lexwalk.store.matrices import Band, SparseRows, list_bands, narrow_columns, write_rows

# (buffer, its row count, first source row) -> the number of rows appended to the buffer.
Kernel = Callable[[RowBuffer, int, int], int]
Terms = Sequence[Sequence[Band]]  # The bands of each matrix in a sum.
# A part spans this many bands of each term, since the bands at its edges are read twice.
_BANDS_PER_TERM = 4


def get_writer_bytes(width: int, layout: Layout) -> int:
    """The memory of the row buffer and of a band's downcast copy."""
    return 24 * (layout.band_cells + width) + 9 * width


def get_column_bytes(width: int) -> int:
    return narrow_columns(np.empty(0, np.int32), width).itemsize


class BandWriter:
    def __init__(self, directory: Directory, first_row: int, width: int, layout: Layout) -> None:
        self._directory, self._start, self._row_count = directory, first_row, 0
        self._buffer = RowBuffer.allocate(width, layout.band_rows, layout.band_cells)
        self._bands: list[Manifest] = []

    def extend(self, append_rows: Kernel, height: int) -> None:
        row = 0
        while row < height:
            appended_count = append_rows(self._buffer, self._row_count, row)
            self._row_count += appended_count
            row += appended_count
            if row < height:
                self._flush()

    def close(self) -> Manifest:
        if self._row_count:
            self._flush()
        return {"bands": self._bands}

    def _flush(self) -> None:
        indptr = self._buffer.indptr[: self._row_count + 1]
        cell_count, band_directory = int(indptr[-1]), self._directory / len(self._bands)
        columns = narrow_columns(self._buffer.columns[:cell_count], len(self._buffer.row))
        # Most bands contain small counts, which use one or two bytes each.
        values = self._buffer.values[:cell_count]
        values = values.astype(np.min_scalar_type(values.max(initial=0)))
        record = write_band(band_directory, self._start, SparseRows(indptr, columns, values))
        band_directory.write_manifest({key: record[key] for key in ("start", "stop", "cells")})
        self._bands.append(record | {"path": "/".join(band_directory.path.parts[-3:])})
        self._start, self._row_count = record["stop"], 0


def write_band(directory: Directory, start: int, rows: SparseRows) -> Manifest:
    """Returns the band's record for `list_bands`, relative to the parent of `directory`."""
    write_rows(directory, rows)
    stop = start + len(rows.indptr) - 1
    return {"path": directory.path.name, "start": start, "stop": stop, "cells": len(rows.values)}


def sum_count_matrices(
    context: Context, directory: Directory, first_job: Job, matrix_count: int, width: int
) -> list[Manifest]:
    """Returns the bands of the sum. `first_job` writes level 0, and each later level sums groups
    of the previous one, so that reads do not grow as matrices × bands."""
    layout, fan_in = context.layout, context.layout.merge_fan_in

    def build_level(level: int) -> list[list[Manifest]]:
        level_directory = directory / f"level-{level}"
        if not (manifest := level_directory.read_manifest()):
            job = create_merge_job(build_level(level - 1)) if level else first_job
            sums: list[list[Manifest]] = []
            for part_manifest in context.run_job(level_directory, job):
                if part_manifest["bands"][0]["start"] == 0:
                    sums.append([])
                sums[-1] += part_manifest["bands"]
            manifest = level_directory.write_manifest({"matrices": sums})
        context.remove_directory(directory / f"level-{level - 1}")
        return manifest["matrices"]

    def create_merge_job(band_records: list[list[Manifest]]) -> Job:
        terms = [list_bands(directory, bands) for bands in band_records]
        groups = [terms[start : start + fan_in] for start in range(0, len(terms), fan_in)]
        parts = [
            part_manifest
            for group in groups
            for part_manifest in _create_parts(group, width, layout)
        ]
        return Job(
            "merge", parts, max(get_merge_bytes(group, width, layout) for group in groups), "cells"
        )

    (bands,) = build_level(next(level for level in range(64) if fan_in**level >= matrix_count))
    return bands


def get_merge_part_cells(term_count: int, layout: Layout) -> int:
    return _BANDS_PER_TERM * term_count * layout.band_cells


def get_merge_bytes(terms: Terms, width: int, layout: Layout) -> int:
    """The memory of one band per term, in both the stored and the upcast dtypes."""
    cell_count = sum(max(band.cells for band in term) for term in terms)
    return 24 * cell_count + get_writer_bytes(width, layout)


def _create_parts(terms: Terms, width: int, layout: Layout) -> Iterator[Part]:
    start = cell_count = 0
    bands = sorted((band for term in terms for band in term), key=lambda band: band.stop)
    for index, band in enumerate(bands, 1):
        cell_count += band.cells
        is_full = cell_count >= get_merge_part_cells(len(terms), layout)
        if index == len(bands) or (is_full and start < band.stop < bands[-1].stop):
            inputs = [matrices.find_overlapping_bands(term, start, band.stop) for term in terms]
            rows = range(start, band.stop)
            yield Part(partial(_merge_rows, inputs, rows, width, layout), cell_count)
            start, cell_count = band.stop, 0


def _slice_bands(bands: Sequence[Band], edges: list[int]) -> Iterator[SparseRows]:
    """The rows between consecutive `edges`. Each band is read once."""
    for band in bands:
        rows = band.read()
        offsets = (edge - band.start for edge in edges if band.start <= edge <= band.stop)
        yield from (rows.slice(*pair) for pair in pairwise(offsets))


def _merge_rows(
    terms: Terms, rows: range, width: int, layout: Layout, output_directory: Directory
) -> Manifest:
    writer = BandWriter(output_directory, rows.start, width, layout)
    stops = (min(band.stop, rows.stop) for term in terms for band in term)
    edges = sorted({rows.start, *stops})
    slices = [_slice_bands(term, edges) for term in terms]
    for height in np.diff(edges).tolist():
        row_stack = matrices.stack_rows([next(term) for term in slices], np.int64)
        writer.extend(partial(sum_rows, *row_stack, height), height)
        del row_stack
    return writer.close()
