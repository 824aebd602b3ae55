"""Adds to each vector its prediction from the spelling, as far as the spelling is informative."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from lexwalk.execution.context import Context
from lexwalk.execution.jobs import Job, Part
from lexwalk.execution.progress import StageProgress
from lexwalk.execution.reduction import sum_parts
from lexwalk.kernels.sparse import Doubles, Floats
from lexwalk.methods.factors import Factors, RowReader
from lexwalk.methods.subwords import features
from lexwalk.methods.subwords.regression import PANEL_ROWS, Regression, normalise_rows
from lexwalk.methods.subwords.sizes import TaskSizes
from lexwalk.store.directory import Directory, Manifest
from lexwalk.store.published import CHUNK_ROWS, create_stored_ngrams, write_ngram_chunk
from lexwalk.vectors.ngrams import get_lengths

_MAX_STRENGTH = 1.4  # Higher values favour syntactic analogies over semantic ones.
_FULL_AGREEMENT = 0.12  # A word with this agreement gets the maximum strength.
# The mean agreement is about 0.27 for English, and 0 for arbitrary identifiers.
_MIN_MEAN_AGREEMENT = 0.04
# The predictions concentrate variance in a few directions. Partial whitening reverses that.
_WHITENING_POWER = 0.36
_WHITENING_COUNT_POWER = 0.75  # Weights the words, so that frequent words' directions shrink most.
_EIGENVALUE_FLOOR = 0.01  # Relative to the mean, so that a null direction is not amplified.
# These set the lengths, and so each word's weight in a mean of vectors.
_UNKNOWN_WORD_SCALE = 4.0  # The ridge makes a prediction much shorter than its target.
_DAMPED_FREQUENCY, _DAMPING_POWER = 3e-4, 1 / 3


@dataclass(frozen=True)
class SubwordModel:
    regression: Regression
    ngram_count: int
    mean_length: float
    sizes: TaskSizes

    def read_rows(self, start: int, stop: int) -> Floats:
        """The blended vectors of one chunk."""
        panel = self.regression.directory / "blends" / (start // PANEL_ROWS)
        rows, lengths = panel.read(f"rows-{start}"), panel.read(f"lengths-{start}")
        rows = rows @ self._read_whitening()
        normalise_rows(rows)
        return rows * lengths[:, None] + np.float32(0)  # Adding 0 turns -0.0 into 0.0.

    def publish_ngrams(self, context: Context, directory: Directory) -> Manifest:
        """Writes the n-gram arrays of a vectors stage, and returns their attributes."""
        create_stored_ngrams(directory, self.regression.read_hashes(), self.regression.dim)
        starts = range(0, self.ngram_count, PANEL_ROWS)
        parts = [Part(partial(self._write_ngram_panel, directory, start)) for start in starts]
        job = Job("subwords", parts, self.sizes.panel_bytes)
        panels = context.run_job(self.regression.directory / "chunks", job, quiet=True)
        checksums = [checksum for panel in panels for checksum in panel["checksums"]]
        return {"ngram_scale": _UNKNOWN_WORD_SCALE * self.mean_length, "ngram_checksums": checksums}

    def _write_ngram_panel(self, output_directory: Directory, start: int, _: Directory) -> Manifest:
        rows = self.regression.read_ngram_panel(start // PANEL_ROWS) @ self._read_whitening()
        checksums = [
            write_ngram_chunk(output_directory, start + i, rows[i : i + CHUNK_ROWS])
            for i in range(0, len(rows), CHUNK_ROWS)
        ]
        return {"checksums": checksums}

    def _read_whitening(self) -> Floats:
        return (self.regression.directory / "whitening").read("matrix")


def fit_subwords(
    context: Context, directory: Directory, factors: Factors, read_rows: RowReader
) -> SubwordModel | None:
    """None if the words' spellings do not predict the vectors from `read_rows`."""
    words, dim = factors.vocabulary.read_words(), factors.dim
    offsets = np.cumsum(get_lengths(features.list_spellings(words)))
    fitted_count = int(np.searchsorted(offsets, features.MAX_FITTED_CHARACTERS, "right"))
    text_sizes = int(offsets[-1]), sum(map(len, map(str.encode, words)))
    sizes = TaskSizes(len(words), fitted_count, *text_sizes, dim, factors.read_bytes)
    del words  # The client's memory is part of a local budget.
    regression = Regression(directory, factors.vocabulary, dim, fitted_count)
    progress = StageProgress("subwords", 4, "steps")

    def run_step(name: str, parts: list[Part], task_bytes: int) -> list[Manifest]:
        with progress.enter_step(1):
            return context.run_job(directory / name, Job("subwords", parts, task_bytes), quiet=True)

    with context.reporter.track_stage(progress) as update_progress:
        update_progress(0)
        (ngrams,) = run_step("ngrams", [Part(regression.write_ngrams)], sizes.selection_bytes)
        if not ngrams["count"]:
            update_progress(progress.total)
            return None
        write_panel = partial(regression.write_panel, read_rows)
        parts = _create_parts(write_panel, regression.panel_count, regression.read_spellings)
        run_step("panels", parts, sizes.split_bytes)
        parts = _create_parts(
            regression.solve_block, regression.block_count, regression.load_system
        )
        run_step("blocks", parts, sizes.solver_bytes)
        write_blends = partial(_write_blends, regression)
        parts = _create_parts(write_blends, regression.panel_count, regression.compute_self_weights)
        panels = run_step("blends", parts, sizes.blend_bytes)

    row_count, agreement, length, strength = np.sum([panel["sums"] for panel in panels], axis=0)
    if agreement <= _MIN_MEAN_AGREEMENT * row_count:
        return None
    (gram,) = sum_parts(context, directory / "blends", len(panels), ["gram"], 64 * dim**2)
    (directory / "whitening").write_if_absent(matrix=_compute_whitening(gram, strength / row_count))
    return SubwordModel(regression, ngrams["count"], float(length / row_count), sizes)


def _create_parts(
    write: Callable[..., Manifest | None], part_count: int, load_shared: Callable[[], object]
) -> list[Part]:
    """Passes one `load_shared` object to all parts, so that a task calls it once."""
    return [Part(partial(write, index), 1, load_shared) for index in range(part_count)]


def _write_blends(
    regression: Regression, index: int, output_directory: Directory, self_weights: Floats
) -> Manifest:
    predictions = regression.read_predictions(index, self_weights)
    lengths, targets, fitted, agreements, is_identifier = predictions
    strengths = np.clip(agreements / _FULL_AGREEMENT, 0, 1) * ~is_identifier
    rows = targets + _MAX_STRENGTH * strengths[:, None] * fitted
    normalise_rows(rows)
    counts = regression.vocabulary.read_counts().clip(1)
    frequencies = counts[index * PANEL_ROWS :][:PANEL_ROWS] / counts.sum()
    lengths *= np.minimum(1, _DAMPED_FREQUENCY / frequencies) ** _DAMPING_POWER
    for i in range(0, len(rows), CHUNK_ROWS):
        start, chunk = index * PANEL_ROWS + i, slice(i, i + CHUNK_ROWS)
        output_directory.write(**{f"rows-{start}": rows[chunk], f"lengths-{start}": lengths[chunk]})
    rows *= frequencies[:, None] ** (_WHITENING_COUNT_POWER / 2)
    output_directory.write(gram=rows.T @ rows)
    terms = lengths > 0, agreements, lengths, strengths
    return {"sums": [float(np.sum(term, dtype=np.float64)) for term in terms]}


def _compute_whitening(gram: Doubles, mean_strength: float) -> Floats:
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    ratios = np.maximum(eigenvalues / eigenvalues.mean(), _EIGENVALUE_FLOOR)
    scales = ratios ** (-_WHITENING_POWER * mean_strength / 2)
    return ((eigenvectors * scales) @ eigenvectors.T).astype(np.float32)
