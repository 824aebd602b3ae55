"""Converts another tool's counts to a counts stage: validated, in rank order and as integers."""

import math
from dataclasses import field
from functools import cached_property, partial

import numpy as np
import scipy.sparse

from lexwalk.corpus.tokenize import encode_words
from lexwalk.counts.bands import BandWriter, get_writer_bytes, sum_count_matrices
from lexwalk.counts.external import CellReader, Cells, GloveFile, SparseMatrix
from lexwalk.counts.matrix import CountMatrix, MatrixStage
from lexwalk.errors import InputError
from lexwalk.execution.context import Context
from lexwalk.execution.jobs import Job, Part
from lexwalk.execution.layout import Layout
from lexwalk.graph.stage import RootStage
from lexwalk.kernels.counting import sum_rows
from lexwalk.kernels.sparse import Doubles
from lexwalk.settings.word_list import WordList
from lexwalk.store.directory import Directory, Manifest
from lexwalk.store.matrices import SparseRows

_HARMONIC_SCALE = 720_720  # Makes GloVe's weights exact up to distance 16.
_MIN_SCALED_VALUE = 1000  # Rounding then changes no cell by more than 0.05%.
_DEFAULT_CONTEXTS_PER_TOKEN = 20
_BYTES_PER_CELL = 70
_BYTES_PER_WORD = 60


class ImportStage(RootStage[CountMatrix], MatrixStage):
    kind = "counts"
    block_sizes = ("merge_fan_in", "band_cells", "band_rows")
    scratch_prefixes = ("cells", "sums")

    corpus: str  # A fingerprint of the last three fields.
    vocabulary_size: int
    source: GloveFile | SparseMatrix = field(compare=False)
    word_list: WordList = field(compare=False)
    symmetrize: bool = field(compare=False)

    @cached_property
    def parameters(self) -> Manifest:
        return super().parameters | {"imported": True, "tokenizer": "whitespace"}

    def build_output(self, context: Context, directory: Directory) -> Manifest:
        context.ensure_lease()
        words, counts = self.word_list
        layout = context.layout
        vocabulary_size = self.vocabulary_size
        scratch_directory = directory / "sums"
        cells_per_slice = layout.band_cells * (1 if self.symmetrize else 2)
        read_valid_cells = partial(_read_cells, self.source.name, len(words), self.symmetrize)
        raw_readers = self.source.create_readers(directory / "cells", cells_per_slice)
        readers = [partial(read_valid_cells, reader) for reader in raw_readers]
        task_bytes = 2 * _BYTES_PER_CELL * layout.band_cells + _BYTES_PER_WORD * len(words)
        parts = [Part(partial(_write_sums, reader, len(words))) for reader in readers]
        manifests = context.run_job(scratch_directory, Job("check", parts, task_bytes))
        terms = ((scratch_directory / index).read("sums") for index in range(len(parts)))
        sums = sum(terms, np.zeros((3, len(words))))
        self._validate_sums(*sums)
        total, frequencies = float(sums[0].sum()), np.array(counts or np.ceil(sums[0]), np.int64)
        scale = _choose_scale(self.source.name, manifests, total)
        order = sorted(range(len(words)), key=lambda i: (-frequencies[i], words[i]))
        order = order[:vocabulary_size]
        ranks = np.full(len(words), -1, np.int32)
        ranks[order] = np.arange(vocabulary_size)
        scratch_directory.write(ranks=ranks)
        parts = [
            Part(partial(_write_bands, scratch_directory, scale, layout, reader))
            for reader in readers
        ]
        job = Job("import", parts, task_bytes + get_writer_bytes(vocabulary_size, layout))
        bands = sum_count_matrices(context, directory, job, len(parts), vocabulary_size)
        vocabulary_directory = directory / "vocabulary"
        vocabulary_directory.write(
            words=encode_words([words[i] for i in order]), counts=frequencies[order]
        )
        vocabulary_directory.write_manifest({})
        token_count = int(frequencies.sum()) if counts else 0
        context_count = total / token_count if token_count else _DEFAULT_CONTEXTS_PER_TOKEN
        token_weight = max(1, round(context_count * scale))
        return {"bands": bands, "scale": scale, "token_weight": token_weight}

    def _validate_sums(
        self, row_sums: Doubles, product: Doubles, transposed_product: Doubles
    ) -> None:
        name, (words, counts) = self.source.name, self.word_list
        if not row_sums.any():
            raise InputError(f"{name} contains no counts.")
        if (
            word_ids := np.flatnonzero(~np.isclose(product, transposed_product, rtol=1e-6, atol=0))
        ).size:
            hint = "If it is truncated, copy it again. If it is one-sided, pass --symmetrize."
            raise InputError(f"{name} is not symmetric at word {words[word_ids[0]]!r}. {hint}")
        # GloVe's file does not store its number of words, and an extra line shifts every word id.
        used_count = int(np.flatnonzero(row_sums)[-1]) + 1
        has_extra_words = any(counts[used_count:]) if counts else used_count < len(words)
        if isinstance(self.source, GloveFile) and has_extra_words:
            cause = f"has cells for {used_count:,} words, and the vocabulary has {len(words):,}"
            hint = "Pass its original vocabulary, without a header or final words with no cells."
            raise InputError(f"{name} {cause}. {hint}")


def _read_cells(name: str, word_count: int, symmetrize: bool, reader: CellReader) -> Cells:
    rows, columns, values = reader()
    for ids in (rows, columns):
        if (invalid_ids := ids[(ids < 0) | (ids >= word_count)]).size:
            mismatch = f"word {int(invalid_ids[0]) + 1:,}, and the vocabulary has {word_count:,}"
            raise InputError(f"{name} refers to {mismatch}. Pass its original vocabulary.")
    if (invalid_values := values[~(np.isfinite(values) & (values >= 0))]).size:
        raise InputError(f"{name} has {invalid_values[0]}, which is not a count. Pass raw counts.")
    if symmetrize:
        return Cells(np.r_[rows, columns], np.r_[columns, rows], np.r_[values, values])
    return Cells(rows, columns, values)


def _write_sums(reader: CellReader, word_count: int, directory: Directory) -> Manifest:
    """The row sums, X·v and Xᵀ·v. For a random v, those two are equal only if X is symmetric."""
    rows, columns, values = reader()
    vector = 1 + np.random.default_rng(0).random(word_count)
    terms = (rows, values), (rows, values * vector[columns]), (columns, values * vector[rows])
    directory.write(
        sums=np.stack([np.bincount(ids, weights, word_count) for ids, weights in terms])
    )
    min_value = float(values.min(where=values > 0, initial=1))
    return {"min_value": min_value, "is_integral": bool((values == np.rint(values)).all())}


def _choose_scale(name: str, manifests: list[Manifest], total: float) -> int:
    min_value, scale = min(manifest["min_value"] for manifest in manifests), 1
    if not all(manifest["is_integral"] for manifest in manifests):
        shift = math.log2(_MIN_SCALED_VALUE / _HARMONIC_SCALE) - math.log2(min_value)
        scale = _HARMONIC_SCALE << max(0, math.ceil(shift))
    if math.log2(total) + math.log2(scale) >= 62:
        value_range = f"Cells of {min_value:.3g} in a total of {total:.3g}"
        raise InputError(f"{value_range} overflow int64. {name} must omit its smallest cells.")
    return scale


def _write_bands(
    scratch_directory: Directory,
    scale: int,
    layout: Layout,
    reader: CellReader,
    directory: Directory,
) -> Manifest:
    ranks, (rows, columns, values) = scratch_directory.read("ranks"), reader()
    rows, columns, vocabulary_size = ranks[rows], ranks[columns], int(ranks.max()) + 1
    mask = (rows >= 0) & (columns >= 0) & (values > 0)
    scaled_values = np.rint(values[mask] * scale).astype(np.int64)
    matrix = scipy.sparse.csr_matrix(
        (scaled_values, (rows[mask], columns[mask])), (vocabulary_size, vocabulary_size)
    )
    writer = BandWriter(directory, 0, vocabulary_size, layout)
    writer.extend(
        partial(sum_rows, *SparseRows.from_scipy(matrix), vocabulary_size), vocabulary_size
    )
    return writer.close()
