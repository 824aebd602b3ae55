"""Format scores as a table, for a terminal or a notebook."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lexwalk.vectors.notebook import format_html_table

if TYPE_CHECKING:
    from lexwalk.evaluation.scores import Score


class Scores(list["Score"]):
    """A list of records that a notebook displays as a table."""

    def _repr_html_(self) -> str:
        header, *rows = format_score_rows(self)
        return format_html_table("Scores and coverage", header, rows)


def format_score_rows(scores: Sequence["Score"]) -> list[list[str]]:
    """A header row, then one row per test, with one column per model. A similarity set with
    unanswered or inferred pairs has a second row, for all pairs."""
    models = list(dict.fromkeys(score["model"] for score in scores))
    tests: dict[tuple[str, ...], dict[str, str]] = {}
    # The records in a pickle of 0.2.0 have no `score_all`.
    scored_pairs = (score for score in scores if score.get("score_all") is not None)
    partial_sets = {
        s["dataset"] for s in scored_pairs if s["answered"] < s["total"] or s["inferred"]
    }
    for score in scores:
        coverage = f"{score['answered']:,} of {score['total']:,}"
        cell_by_section = {score["section"]: _format_cell(score["score"], coverage)}
        if score["dataset"] in partial_sets:
            coverage = f"{score['inferred']:,} inferred"
            cell_by_section["all-pairs"] = _format_cell(score.get("score_all"), coverage)
        for section, cell in cell_by_section.items():
            test = score["dataset"], section, score["metric"]
            tests.setdefault(test, {})[score["model"]] = cell
    rows = [[*test, *(cells.get(model, "") for model in models)] for test, cells in tests.items()]
    return [["dataset", "section", "metric", *models], *rows]


def _format_cell(score: float | None, coverage: str) -> str:
    return f"- ({coverage})" if score is None else f"{score:.3f} ({coverage})"
