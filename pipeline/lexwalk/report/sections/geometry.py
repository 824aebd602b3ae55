"""Sections on isotropy, within-group cosines and word clusters."""

import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from lexwalk.evaluation.comparison import Result
from lexwalk.evaluation.geometry import WordMap, cluster_words, measure_cohesion, measure_isotropy
from lexwalk.evaluation.lexicon import Lexicon
from lexwalk.formatting import escape_controls
from lexwalk.report.content import Section, Table
from lexwalk.report.drawing import WIDTH, add_legend, add_panels, get_line_style, render_chart
from lexwalk.report.rows import Row

Loader = Callable[[str], Lexicon]
_MIN_WORDS_PER_CLUSTER = 5
_MAX_LISTED_WORDS = 12
_TOTAL_MARKER_AREA = 60_000  # In square points.
_MEASURES = ("partition ratio", "used dimensions", "mean cosine")
_LABEL_OFFSETS = sorted(product(range(-32, 33, 8), repeat=2), key=lambda xy: math.hypot(*xy))
_LABEL_STYLE: Any = {"textcoords": "offset points", "ha": "center", "va": "center", "fontsize": 8}


class WordSample(NamedTuple):
    """The most frequent words and the analogy categories, limited to words in every model."""

    words: list[str]
    categories: list[list[str]]
    clustered_model: str
    cluster_count: int


def build_geometry_sections(
    rows: list[Row], results: list[Result], sample: WordSample, load_model: Loader
) -> Iterator[Section]:
    if len(sample.words) < 2:
        return
    vectors = load_model(sample.clustered_model).get_unit_vectors(sample.words)
    cluster_count = min(
        sample.cluster_count, len(np.unique(vectors, axis=0)) // _MIN_WORDS_PER_CLUSTER
    )
    word_map = (
        cluster_words(vectors, cluster_count) if min(cluster_count, vectors.shape[1]) > 1 else None
    )
    measures = [_measure_geometry(load_model(row.first_model), sample, word_map) for row in rows]
    text = (
        f"On unit vectors of the {len(sample.words):,} most frequent words common to all models, "
        "for the first seed of each row. The partition ratio is min Z / max Z along the principal "
        "axes, and used dimensions are (Σλ)² / Σλ² as a fraction of all; both are 1 for isotropic "
        f"vectors. The clusters are those of {sample.clustered_model}, and favour it. The "
        "categories are the two sides of each section of the analogy sets."
    )
    cells = [[row.name, *values] for row, values in zip(rows, measures, strict=True)]
    columns = ["model", *_MEASURES, "cosine within clusters", "cosine within categories"]
    charts = []
    if results and len(rows) > 1:
        caption = "Score against isotropy"
        charts = [render_chart("isotropy", caption, _draw_isotropy, rows, measures, results[0])]
    yield Section("Isotropy", text, charts, [Table("isotropy", "Directions", columns, cells)])
    if word_map:
        words = list(map(escape_controls, sample.words))
        yield _build_cluster_section(sample.clustered_model, words, word_map)


def _measure_geometry(lexicon: Lexicon, sample: WordSample, word_map: WordMap | None) -> list[Any]:
    vectors = lexicon.get_unit_vectors(sample.words)
    clusters = (vectors[rows] for rows in (word_map.clusters if word_map else ()))
    categories = map(lexicon.get_unit_vectors, sample.categories)
    return [*measure_isotropy(vectors), *map(measure_cohesion, (clusters, categories))]


def _draw_isotropy(figure: Figure, rows: list[Row], measures: list[Any], result: Result) -> None:
    y = np.array([row.estimate_score(result).value for row in rows], float)
    methods = np.array([row.settings["method"] for row in rows])
    for column, axes in enumerate(add_panels(figure, len(_MEASURES))):
        x = np.array([values[column] for values in measures])
        for index, method in enumerate(dict.fromkeys(methods.tolist())):
            mask, color = methods == method, get_line_style(index)["color"]
            axes.scatter(x[mask], y[mask], s=22, label=method, color=color)
        axes.set(xlabel=_MEASURES[column], ylabel=escape_controls(result.label))
    add_legend(figure, column_count=7)


def _build_cluster_section(model: str, words: list[str], word_map: WordMap) -> Section:
    clusters, points = list[Any](), list[Any]()
    for label, rows in enumerate(word_map.clusters, 1):
        clusters.append(
            [label, len(rows), " ".join(words[row] for row in rows[:_MAX_LISTED_WORDS])]
        )
        points += [[words[row], label, *word_map.points[row].tolist()] for row in rows]
    tables = [
        Table("clusters", "Clusters", ["cluster", "size", "central words"], clusters, "collapsed"),
        Table("map", "Word coordinates", ["word", "cluster", "x", "y"], points, "csv-only"),
    ]
    caption = f"{len(clusters)} k-means clusters of {model}, by rank on two principal components"
    chart = render_chart("map", caption, _draw_clusters, words, word_map)
    return Section("Word clusters", "Area is proportional to cluster size.", [chart], tables)


def _draw_clusters(figure: Figure, words: list[str], word_map: WordMap) -> None:
    figure.set_size_inches(WIDTH, 7.5)
    axes = figure.subplots(subplot_kw={"xticks": [], "yticks": [], "frame_on": False})
    centroids = np.array([word_map.points[rows].mean(axis=0) for rows in word_map.clusters])
    # Most centroids are near the origin. Plotting their ranks leaves space for the labels.
    points = centroids.argsort(axis=0).argsort(axis=0)
    colors = [get_line_style(index)["color"] for index in range(len(points))]
    areas = [_TOTAL_MARKER_AREA * len(rows) / len(words) for rows in word_map.clusters]
    axes.scatter(points[:, 0], points[:, 1], s=areas, c=colors, alpha=0.2, linewidths=0)
    axes.margins(0.2 if len(points) < 10 else 0.07)
    figure.draw_without_rendering()
    label_boxes: list[Any] = []
    for rows, point, color in zip(word_map.clusters, points, colors, strict=True):
        # The most frequent of the central words are the most recognisable.
        text = "\n".join(words[row][:20] for row in sorted(rows[:_MAX_LISTED_WORDS])[:3])
        rgb = [0.65 * channel for channel in to_rgb(color)]
        label = axes.annotate(text, point, (0, 0), color=rgb, in_layout=False, **_LABEL_STYLE)
        for dx, dy in _LABEL_OFFSETS:  # Use the smallest offset that overlaps no earlier label.
            label.xyann = dx, dy
            if not (box := label.get_window_extent().padded(0.5)).count_overlaps(label_boxes):
                label_boxes.append(box)
                break
        else:
            label.remove()
