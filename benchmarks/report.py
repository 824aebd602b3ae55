"""The results of a job, as records and as a table."""

from typing import Any

from benchmarks.timing import Timing

Record = dict[str, Any]

# The heading, the record's key, and the formatter of its value.
_COLUMNS = (
    ("", "name", str),
    ("Seconds", "seconds", "{:.2f}".format),
    ("Peak memory", "peak_bytes", lambda size: f"{size / 1e9:.2f} GB"),
    ("Speed", "speed_ratio", "{:.2f}x".format),
    ("Google", "google", "{:.1%}".format),
    ("MSR", "msr", "{:.1%}".format),
    ("Mean of nine", "mean_of_nine", "{:.3f}".format),
)


def create_record(timing: Timing, peer: Timing | None) -> Record:
    return {
        "name": timing.tool.name,
        "seconds": timing.seconds,
        "all_seconds": [cost.seconds for cost in timing.costs],
        "peak_bytes": timing.peak_bytes,
        "speed_ratio": peer.seconds / timing.seconds if peer else None,
    }


def format_report(report: Record) -> str:
    lines = _format_table(report["tools"])
    if "counts" in report:
        lines.append(
            "{words:,} words, {cells:,} non-zero cells that sum to {total:,}; "
            "{differing:,} cells differ from GloVe's.".format(**report["counts"])
        )
    return "\n".join(lines)


def _format_table(records: list[Record]) -> list[str]:
    columns = []
    for heading, key, format_value in _COLUMNS:
        cells = ["" if record.get(key) is None else format_value(record[key]) for record in records]
        if any(cells):
            width = max(map(len, [heading, *cells]))
            align = str.rjust if heading else str.ljust
            columns.append([align(cell, width) for cell in [heading, *cells]])
    return ["  ".join(row) for row in zip(*columns, strict=True)]
