"""Sections on scores: sweeps, score tables, paired differences and variation across seeds."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lexwalk.evaluation.analogies import OBJECTIVES
from lexwalk.evaluation.comparison import RESAMPLE_COUNT, Result
from lexwalk.evaluation.scores import replace_nan
from lexwalk.evaluation.sentences import WEIGHTING_BY_METRIC
from lexwalk.formatting import escape_controls
from lexwalk.report import drawing
from lexwalk.report.content import Section, Table
from lexwalk.report.rows import Models, Row, describe_row, find_sweeps, pair_rows
from lexwalk.report.workflow_state import ReportOptions

Lines = dict[str, list[Row]]
_MIN_LOG_SCALE_RATIO = 50
# Each table's name, caption and metrics.
_SCORE_TABLES = (
    ("similarity", "Word similarity: Spearman's ρ", ["spearman"]),
    ("analogies", "Analogies: accuracy", list(OBJECTIVES)),
    ("sentences", "Sentence similarity: Spearman's ρ", list(WEIGHTING_BY_METRIC)),
)


def build_sweep_sections(rows: list[Row], results: list[Result]) -> Iterator[Section]:
    """Scores against each numeric setting that varies, as in the walk paper's Figures 1 and 2."""
    charts, tables = [], []
    for setting, lines in _find_numeric_sweeps(rows) if results else ():
        name, caption = f"sweep-{setting}", f"Scores against {setting}"
        charts.append(drawing.render_chart(name, caption, _draw_sweep, setting, lines, results))
        cells = [
            [label, row.settings[setting], row.name, *map(row.estimate_score, results)]
            for label, line in lines.items()
            for row in line
        ]
        columns = ["line", setting, "model", *(result.label for result in results)]
        tables.append(Table(name, caption, columns, cells, "csv-only"))
    if charts:
        text = (
            "The models on a line differ in one setting. Bands are 95% intervals of the score "
            "itself. To compare two points, use the narrower intervals under Differences."
        ) + " Stars are published scores." * any(row.published for row in rows)
        yield Section("Sweeps", text, charts, tables)


def _find_numeric_sweeps(rows: list[Row]) -> Iterator[tuple[str, Lines]]:
    """Longest first. A two-point line is omitted if its setting has a longer one."""
    sweeps = defaultdict(list)
    for setting, group in find_sweeps(rows):
        if all(type(row.settings.get(setting)) in (int, float) for row in group):
            sweeps[setting].append(sorted(group, key=lambda row: row.settings[setting]))
    max_lengths = {setting: max(map(len, lines)) for setting, lines in sweeps.items()}
    for setting in sorted(sweeps, key=lambda setting: -max_lengths[setting]):
        lines = [line for line in sweeps[setting] if len(line) >= min(3, max_lengths[setting])]
        first_rows = [line[0] for line in lines]
        yield setting, {describe_row(line[0], first_rows, setting): line for line in lines}


def _draw_sweep(figure: Figure, setting: str, lines: Lines, results: list[Result]) -> None:
    values = [row.settings[setting] for line in lines.values() for row in line]
    for axes, result in zip(drawing.add_panels(figure, len(results)), results, strict=True):
        for index, (label, line) in enumerate(lines.items()):
            x, style = [row.settings[setting] for row in line], drawing.get_line_style(index)
            estimates = [row.estimate_score(result) for row in line]
            y, low, high, published = np.array(estimates, float).T
            axes.plot(x, y, marker="o", markersize=4, label=label, **style)
            axes.fill_between(x, low, high, color=style["color"], alpha=0.12, linewidth=0)
            axes.plot(x, published, "*", markersize=11, color=style["color"])
        axes.set(title=escape_controls(result.label), xlabel=setting)
        if 0 < _MIN_LOG_SCALE_RATIO * min(values) <= max(values):
            drawing.set_log_scale(axes, "x")
        elif all(isinstance(value, int) for value in values):
            axes.locator_params(axis="x", integer=True)
    drawing.add_legend(figure)


def build_score_sections(
    rows: list[Row], results: list[Result], primary_results: list[Result], options: ReportOptions
) -> Iterator[Section]:
    if not results:
        return
    text = (
        "Scores are on the questions that all models can answer, and averaged over a row's seeds. "
        f"Under each is its 95% interval from {RESAMPLE_COUNT:,} resamples of the set's word pairs."
    )
    if options.published:
        text += f" Published scores are from {options.published_source}, on its question sets."
    yield Section("Scores", text, tables=list(_build_score_tables(rows, results)))
    if len(rows) > 1:
        text = (
            "Both models use the same resamples. A difference is coloured if its 95% interval "
            "excludes 0. The intervals cover the sampling of questions, not of the corpus or the "
            "seed, and are not corrected for multiple comparisons."
        )
        pairs = pair_rows(rows, options.compare)
        tables = (_build_difference_table(pairs, subset) for subset in (primary_results, results))
        yield Section("Differences", text, tables=_name_table_variants(*tables))
    if seeded_rows := [row for row in rows if len(row.model_indices) > 1]:
        tables = (_build_seed_table(seeded_rows, subset) for subset in (primary_results, results))
        yield Section("Seeds", tables=_name_table_variants(*tables))


def build_all_pairs_sections(rows: list[Row], models: Models) -> Iterator[Section]:
    if not (dataset_names := list(models[rows[0].first_model]["all_pair_scores"])):
        return
    cells: list[Any] = []
    for row in rows:
        scores = [list(models[model]["all_pair_scores"].values()) for model in row.model_indices]
        cells.append([row.name, *map(replace_nan, np.mean(scores, axis=0))])
    text = (
        "A word outside a model's vocabulary gets the vector of its subwords, and a pair without a "
        "vector has cosine 0. Scores are averaged over a row's seeds."
    )
    caption = "Word similarity over all pairs: Spearman's ρ"
    table = Table("all-pairs", caption, ["model", *dataset_names], cells)
    yield Section("All pairs", text, tables=[table])


def _name_table_variants(primary_table: Table, table: Table) -> list[Table]:
    """The page displays `primary_table`. `table` has all results, and is written only as CSV."""
    name, caption = f"{table.name}-all", f"{table.caption} on every test"
    return [primary_table, table._replace(name=name, caption=caption, visibility="csv-only")]


def _build_score_tables(rows: list[Row], results: list[Result]) -> Iterator[Table]:
    cells: list[Any]
    for name, caption, metrics in _SCORE_TABLES:
        if subset := [result for result in results if result.metric in metrics]:
            cells = [[row.name, *map(row.estimate_score, subset)] for row in rows]
            yield Table(name, caption, ["model", *(result.label for result in subset)], cells)
    cells = [[result.label, result.common_count, result.total_count] for result in results]
    caption = "Questions that all models can answer"
    yield Table("questions", caption, ["test", "common", "total"], cells, "collapsed")
    cells = []
    for model, index in (item for row in rows for item in row.model_indices.items()):
        for result in results:
            score = replace_nan(result.answered_scores[index])
            answered_count = int(result.answered_counts[index])
            cells.append(
                [
                    model,
                    result.dataset,
                    result.section,
                    result.metric,
                    score,
                    answered_count,
                    result.total_count,
                ]
            )
    columns = ["model", "dataset", "section", "metric", "score", "answered", "total"]
    yield Table("scores", "Each model on all questions it can answer", columns, cells, "collapsed")


def _build_difference_table(pairs: list[tuple[Row, Row, str]], results: list[Result]) -> Table:
    cells: list[Any] = [
        [
            row.name,
            baseline.name,
            change,
            *(row.estimate_score(result, baseline) for result in results),
        ]
        for row, baseline, change in pairs
    ]
    columns = ["model", "minus", "change", *(result.label for result in results)]
    return Table("differences", "Paired differences", columns, cells, is_signed=True)


def _build_seed_table(rows: list[Row], results: list[Result]) -> Table:
    cells: list[Any] = []
    for row, result in product(rows, results):
        values = result.draws[list(row.model_indices.values()), 0]
        statistics = values.mean(), values.std(ddof=1), values.min(), values.max()
        cells.append([row.name, result.label, len(values), *map(replace_nan, statistics)])
    columns = ["model", "test", "seeds", "mean", "standard deviation", "lowest", "highest"]
    return Table("seeds", "Variation across seeds", columns, cells)
