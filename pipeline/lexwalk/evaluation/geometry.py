"""Isotropy measures and k-means clusters. All take unit vectors, as analogies do, because the
partition function of unnormalised vectors mostly measures their scale."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import dask.array
import dask.config
import numpy as np

from lexwalk.evaluation.items import AnalogySet, Dataset
from lexwalk.vectors.rows import Floats

_MAX_KMEANS_ITERATIONS = 30


def measure_isotropy(unit_rows: Floats) -> tuple[float, float, float]:
    """Return three measures, which are 1, 1 and 0 for isotropic vectors: min Z_c / max Z_c over
    the principal axes c (the walk paper's eq. 6), (Σλ)² / Σλ² of the second moments as a fraction
    of the dimensions, and the mean cosine."""
    moments, axes = np.linalg.eigh((unit_rows.T @ unit_rows).astype(np.float64))
    projections = unit_rows @ axes.astype(np.float32)
    # The sign of an eigenvector is arbitrary.
    partitions = [np.exp(sign * projections).sum(axis=0, dtype=np.float64) for sign in (1, -1)]
    dimension_fraction = float(moments.sum() ** 2 / (moments @ moments) / len(moments))
    partition_ratio = float(np.min(partitions) / np.max(partitions))
    return partition_ratio, dimension_fraction, _compute_mean_cosine(unit_rows)


def measure_cohesion(groups: Iterable[Floats]) -> float | None:
    """The mean within-group cosine, averaged over the groups with at least two words."""
    means = [_compute_mean_cosine(unit_rows) for unit_rows in groups if len(unit_rows) > 1]
    return float(np.mean(means)) if means else None


def _compute_mean_cosine(unit_rows: Floats) -> float:
    row_sum, row_count = unit_rows.sum(axis=0, dtype=np.float64), len(unit_rows)
    return float((row_sum @ row_sum - row_count) / (row_count * (row_count - 1)))


class WordMap(NamedTuple):
    clusters: list[list[int]]  # Largest first, each sorted by distance to its centroid.
    points: Floats  # Each row, projected onto the centroids' first two principal components.


def cluster_words(unit_rows: Floats, cluster_count: int) -> WordMap:
    """Requires at least two dimensions, and more distinct rows than `cluster_count`."""
    from dask_ml.cluster import KMeans
    from dask_ml.decomposition import PCA
    from sklearn.cluster import kmeans_plusplus

    # dask-ml's k-means++ calls a private function that scikit-learn has since changed.
    centers, _ = kmeans_plusplus(unit_rows, cluster_count, random_state=0)
    with dask.config.set(scheduler="synchronous"):
        # dask-ml converts the centroids to float64, and mixed dtypes take a slow path.
        rows = dask.array.from_array(unit_rows.astype(np.float64), -1, name=False)
        kmeans = KMeans(cluster_count, init=centers, max_iter=_MAX_KMEANS_ITERATIONS).fit(rows)
        labels = np.asarray(kmeans.labels_)
        groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        centroids = np.array([unit_rows[group].mean(axis=0) for group in groups])
        # Normalise, or a few compact clusters, such as the numbers, would dominate the PCA.
        centroids /= np.linalg.norm(centroids, axis=1, keepdims=True)
        # A PCA of the words themselves would project the clusters onto each other.
        pca = PCA(2, svd_solver="full").fit(dask.array.from_array(centroids, -1, name=False))
    points = (unit_rows - np.asarray(pca.mean_)) @ np.asarray(pca.components_).T
    clusters = [
        group[np.argsort(-unit_rows[group] @ centroid, kind="stable")].tolist()
        for group, centroid in zip(groups, centroids, strict=True)
    ]
    return WordMap(sorted(clusters, key=len, reverse=True), points)


def list_categories(datasets: Iterable[Dataset]) -> list[list[str]]:
    """Model-independent word groups: the two sides of each analogy section, such as capitals."""
    sides: dict[tuple[str, str, int], set[str]] = defaultdict(set)
    for dataset in datasets:
        if not isinstance(dataset, AnalogySet):
            continue
        pairs = ((q.section, *pair) for q in dataset.questions for pair in (q[:2], q[2:4]))
        for section, word, answers in dict.fromkeys(pair for pair in pairs if pair[0]):
            sides[dataset.name, section, 0].add(word)
            sides[dataset.name, section, 1].add(dataset.split_alternatives(answers)[0])
    return [sorted(words) for words in sides.values()]
