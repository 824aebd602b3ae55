"""A report's content types, and their encodings as HTML and CSV. Each encoder escapes the text."""

import csv
import io
import re
from collections.abc import Sequence
from importlib.resources import files
from typing import Literal, NamedTuple

import jinja2

from lexwalk.formatting import escape_controls

Value = str | float | None

_FORMULA_PATTERN = r"\s*[-=+@'＝＋－＠].*"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*+"
_NUMBER_OR_DATE = rf"(?=.*\d)([\d\W]|e(?=[-+\d])|{_MONTH}|[ap]m?$)+"
_COERCED_TEXT = re.compile(rf"{_FORMULA_PATTERN}|{_NUMBER_OR_DATE}|true|false|#.*", re.IGNORECASE)
_ESTIMATE_SUFFIXES = ("", " low", " high", " published")


class Estimate(NamedTuple):
    """A score or a difference. It occupies four CSV columns."""

    value: float | None
    low: float | None = None
    high: float | None = None
    published: float | None = None


class Table(NamedTuple):
    name: str
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Value | Estimate]]
    visibility: Literal["expanded", "collapsed", "csv-only"] = "expanded"
    is_signed: bool = False


class Chart(NamedTuple):
    name: str
    caption: str
    png: bytes
    svg: str


class Section(NamedTuple):
    title: str
    text: str = ""
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()


def encode_html(title: str, notes: Sequence[str], sections: Sequence[Section]) -> bytes:
    """A self-contained page. Every string except `Chart.svg` is escaped."""
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.undefined = jinja2.StrictUndefined
    environment.filters |= {"format_value": _format_value, "format_score": _format_score}
    environment.tests["estimate"] = lambda cell: isinstance(cell, Estimate)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    page = template.render(title=title, notes=notes, sections=sections)
    return page.encode(errors="backslashreplace")


def _format_value(value: object) -> str:
    if isinstance(value, float):
        if round(value, 3) != value == round(value, 6):  # Do not round a setting.
            return f"{value:g}"
        return format(value, ".2g" if abs(value) < 0.0005 else ".3f" if abs(value) < 10 else ",.1f")
    if isinstance(value, int):
        return f"{value:,}"
    return "–" if value is None else escape_controls(str(value))


def _format_score(value: float | None, is_signed: bool) -> str:
    format_spec = "+z.3f" if is_signed else "z.3f"
    return "–" if value is None else format(value, format_spec).replace("0.", ".").replace("-", "−")


def encode_csv(table: Table) -> bytes:
    """Includes a byte order mark, without which Excel does not detect UTF-8."""
    writer = csv.writer(buffer := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(
        _escape_cell(column + suffix)
        for column, cell in zip(table.columns, (table.rows or [table.columns])[0], strict=True)
        for suffix in (_ESTIMATE_SUFFIXES if isinstance(cell, Estimate) else [""])
    )
    for row in table.rows:
        values = (
            value for cell in row for value in (cell if isinstance(cell, Estimate) else [cell])
        )
        writer.writerow(map(_escape_cell, values))
    return buffer.getvalue().encode("utf-8-sig")


def _escape_cell(value: Value) -> Value:
    """Prevent a spreadsheet from converting text to a formula, number, date or boolean."""
    if isinstance(value, str):
        # In locales whose list separator is a semicolon, a spreadsheet starts a cell after one.
        value = re.sub(rf";(?={_FORMULA_PATTERN})", ";'", escape_controls(value))
        return f"'{value}" if _COERCED_TEXT.fullmatch(value) else value
    return float(f"{value:.7g}") if isinstance(value, float) else value
