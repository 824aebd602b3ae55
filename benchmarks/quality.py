"""Score and verify the tools' outputs. Nothing here is timed."""

from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy import sparse

import lexwalk
from benchmarks.jobs import COUNTS_FILE, VOCABULARY_FILE
from benchmarks.measure import BenchmarkError
from benchmarks.peers.files import GLOVE_CELL, read_glove_words
from lexwalk.api.scoring import vectorize_documents
from lexwalk.evaluation.items import Dataset
from lexwalk.evaluation.known_sets import NINE_SIMILARITY_SETS
from lexwalk.evaluation.scores import Score, evaluate_vectors
from lexwalk.vectors.files import read_vector_file

_BATCH_CELLS = 1 << 22


class CellComparison(NamedTuple):
    words: int
    cells: int
    total: int
    differing: int


def compute_scores(output_path: Path, datasets: list[Dataset]) -> dict[str, float | None]:
    """3CosAdd accuracy on Google and MSR, and the mean of the nine similarity sets."""
    vectors = (
        lexwalk.load(str(output_path)) if output_path.is_dir() else read_vector_file(output_path)
    )
    scores = evaluate_vectors(vectors, datasets, vectorize_documents)
    accuracy_by_dataset = {
        score["dataset"]: score["score"]
        for score in scores
        if (score["section"], score["metric"]) == ("all", "3cosadd")
    }
    return {
        "google": accuracy_by_dataset.get("Google"),
        "msr": accuracy_by_dataset.get("MSR"),
        "mean_of_nine": compute_mean_of_nine(scores),
    }


def compute_mean_of_nine(scores: Iterable[Score]) -> float | None:
    """One model's mean ρ on the LexVec paper's nine sets, or None unless all have a score."""
    score_by_dataset = {score["dataset"]: score["score"] for score in scores}
    rhos = [rho for name in NINE_SIMILARITY_SETS if (rho := score_by_dataset.get(name)) is not None]
    return fmean(rhos) if len(rhos) == len(NINE_SIMILARITY_SETS) else None


def compare_run_with_glove(run: Path, glove_directory: Path) -> CellComparison:
    counts = lexwalk.load_counts(str(run))
    return compare_with_glove(counts.words, sparse.csr_array(counts.to_scipy()), glove_directory)


def compare_with_glove(
    words: list[str], counts: sparse.csr_array, directory: Path
) -> CellComparison:
    """Compare every cell, by word, because GloVe breaks ties in frequency differently."""
    glove_words = read_glove_words(directory / VOCABULARY_FILE)
    if mismatches := sorted(set(words) ^ set(glove_words)):
        raise BenchmarkError(
            f"{len(mismatches):,} words are in only one vocabulary, such as {mismatches[:5]}. "
            "Create the corpus with `python -m benchmarks prepare`."
        )
    row_by_word = {word: row for row, word in enumerate(words)}
    row_indices = np.array([-1, *map(row_by_word.__getitem__, glove_words)])
    counts.sum_duplicates()  # Sorted rows are searched by bisection.
    mismatch_count = common_count = 0
    with (directory / COUNTS_FILE).open("rb") as stream:
        while len(cells := np.fromfile(stream, dtype=GLOVE_CELL, count=_BATCH_CELLS)):
            values = _look_up_cells(counts, row_indices[cells["row"]], row_indices[cells["column"]])
            mismatch_count += int(np.count_nonzero(values != cells["count"]))
            common_count += int(np.count_nonzero(values))
    nonzero_count = int(np.count_nonzero(counts.data))
    total = int(counts.data.sum(dtype=np.float64))
    return CellComparison(
        len(words), nonzero_count, total, mismatch_count + nonzero_count - common_count
    )


def _look_up_cells(counts: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    # SciPy bisects only if at least a tenth of the cells are indexed, so select the rows first.
    unique_rows, positions = np.unique(rows, return_inverse=True)
    return counts[unique_rows][positions, columns]
