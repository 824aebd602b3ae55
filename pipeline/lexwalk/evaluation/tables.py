"""Read a text file or a workbook as rows of fields."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

from lexwalk.errors import InputError

SPACE = " "
SAMPLE_ROW_COUNT = 100
_MIN_SENTENCE_WORDS = 3
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_PADDING = " \t,;"
# Spreadsheets declare their delimiter with "sep=", and may label the first column "#".
_COMMENT = re.compile(r"#(?![,;])|sep=|```")
_QUOTED_FIELD = re.compile(r'"[^"]*"')
_EMOTICON_PAIR = re.compile(r":[^\s,;]+[\s,;]+[^\s,;]+[\s,;]+-?\d+([.,]\d+)?$")
_TWO_FIELDS = re.compile(r"\s*[^\s,;]+ *([,;]) *[^\s,;]+")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,2})?")


class WorkbookError(InputError):
    """A file has a workbook suffix but cannot be parsed as a workbook."""


class Row(NamedTuple):
    """A line that is neither blank nor a comment. A `: section` line has no fields."""

    line: int  # 1-based line number.
    text: str
    fields: list[str]
    delimiter: str = SPACE
    width: int = 0  # Includes the trailing empty fields, which `fields` omits.


def read_sheets(file: Path, max_characters: int = -1) -> dict[str, str]:
    """Map sheet names to text. A text file is one sheet with an empty name."""
    try:
        if file.suffix.lower() in _WORKBOOK_SUFFIXES:
            return _read_workbook(file)
        # Preserve invalid UTF-8 bytes, so that the error can give their line number.
        with file.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
            return {"": stream.read(max_characters)}
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}. Check --data.") from None


def _read_workbook(file: Path) -> dict[str, str]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(file.read_bytes()))
        sheets = [book.get_sheet_by_name(n, load_merged_cells=False) for n in book.sheet_names]
        return {sheet.name: _format_csv(sheet.to_python(skip_empty_area=False)) for sheet in sheets}
    except CalamineError as error:
        raise WorkbookError(f"{file} cannot be read as a workbook: {error}. Resave it.") from None


def _format_csv(rows: list[list[Any]]) -> str:
    """Write one line per row, so that line numbers equal row numbers."""
    writer = csv.writer(text := io.StringIO(), delimiter=";", lineterminator="\n")
    writer.writerows(map(_format_cell, row) for row in rows)
    return text.getvalue()


def _format_cell(value: object) -> str:
    """Spreadsheets store the words "true" and "1984" as a boolean and a float."""
    if isinstance(value, bool | float):
        return str(value).lower().removesuffix(".0")
    return " ".join(str(value).split())


def split_rows(text: str) -> list[Row]:
    """A quoted field may contain delimiters and line breaks."""
    # Concatenated files also have byte order marks after the first line.
    lines = [line.lstrip("\ufeff") for line in text.split("\n")]
    sample = [_detect_delimiter(line) for line in lines[:SAMPLE_ROW_COUNT] if _strip_line(line)]
    file_delimiter = mode(sample or [SPACE])
    rows, index = [], 0
    while index < len(lines):
        line, line_count = lines[index], 1
        if (content := _strip_line(line)).startswith(":") and not _EMOTICON_PAIR.match(content):
            rows.append(Row(index + 1, content, []))
        elif content:
            delimiter = _detect_delimiter(line)
            if delimiter != "\t" and file_delimiter in line:
                delimiter = file_delimiter
            fields = line.rstrip(_PADDING).split() if delimiter == SPACE else line.split(delimiter)
            if '"' in line and delimiter != SPACE:
                fields, line_count = _parse_quoted_row(lines, index, delimiter)
            rows.append(Row(index + 1, content, _strip_fields(fields), delimiter, len(fields)))
        index += line_count
    # A sheet's table may have empty columns to its left.
    starts = (next((i for i, f in enumerate(row.fields) if f), 0) for row in rows if row.fields)
    if offset := min(starts, default=0):
        return [row._replace(fields=row.fields[offset:], width=row.width - offset) for row in rows]
    return rows


def _parse_quoted_row(lines: list[str], index: int, delimiter: str) -> tuple[list[str], int]:
    """The fields of the row that starts at `lines[index]`, and its line count."""
    literal_fields = lines[index].split(delimiter)
    tail = (lines[i] + "\n" for i in range(index, len(lines)))
    reader = csv.reader(tail, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        fields = next(reader)
    except csv.Error:  # An unmatched quote is a literal character.
        return literal_fields, 1
    # Unquoted TSV, such as SCWS's sentences, has quotes that match across fields and lines.
    if delimiter == "\t" and (reader.line_num > 1 or len(fields) != len(literal_fields)):
        start = index + 1 if reader.line_num > 1 else max(0, index - 1)
        adjacent_lines = (line for line in lines[start : index + 2] if line != lines[index])
        if any(line.count("\t") + 1 == len(literal_fields) for line in adjacent_lines):
            return literal_fields, 1
    return fields, reader.line_num


def _strip_line(line: str) -> str:
    content = line.strip(_PADDING + '"')
    return "" if _COMMENT.match(content) or content.isspace() else content


def _detect_delimiter(line: str) -> str:
    """A tab, else a semicolon or comma that occurs twice or joins two words, else a space."""
    unquoted = _QUOTED_FIELD.sub("_", line).rstrip(_PADDING)
    if "\t" in unquoted:
        return "\t"
    if "," not in unquoted and ";" not in unquoted:
        return SPACE
    if match := _TWO_FIELDS.fullmatch(unquoted):
        return match[1]
    return next((d for d in ";," if unquoted.count(d) > 1), SPACE)


def _strip_fields(fields: list[str]) -> list[str]:
    fields = [field.strip().strip('"').strip() for field in fields]
    while len(fields) > 1 and not fields[-1]:
        fields.pop()
    return fields


def parse_number(field: str) -> float | None:
    """Parse a finite number with a decimal point or a decimal comma."""
    text = unicodedata.normalize("NFKC", field).replace("−", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def is_numeric_column(fields: Sequence[str]) -> bool:
    """A majority is enough, so that a malformed cell is reported on its own line."""
    return 2 * sum(map(is_number, fields)) > len(fields)


def is_sentence_column(fields: Sequence[str]) -> bool:
    """A majority is required, because sets of words may have some multiword terms. Chinese and
    Japanese sentences have no spaces, and are recognised by their final punctuation."""
    sentence_count = sum(
        len(field.split()) >= _MIN_SENTENCE_WORDS or field.endswith(("。", "！", "？"))
        for field in fields
    )
    return 2 * sentence_count > len(fields)


def is_number(field: str) -> bool:
    return parse_number(field) is not None
