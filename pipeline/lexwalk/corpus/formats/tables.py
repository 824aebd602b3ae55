"""CSV and TSV, with a header that names the text column."""

import codecs
import csv
import re
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Final

from lexwalk.corpus.diagnostics import IGNORED, SHORT_ROWS
from lexwalk.corpus.formats.list_literals import parse_list
from lexwalk.corpus.formats.records import encode_record
from lexwalk.corpus.source import MIB, Source, format_missing_field
from lexwalk.errors import InputError

_Row = list[str]
_MAX_ROW_BYTES = 32 * MIB  # The parser allocates 4 bytes per byte of a field.
_LIST_MEMORY_FACTOR = 40
_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE_NUMBER = 20
_BYTE_CODEC = "latin-1"  # It preserves every byte and is the fastest to decode.
_BOM = codecs.BOM_UTF8.decode(_BYTE_CODEC)


class _LineReader(Iterator[str]):
    """Retains the lines of the current row, so that parsing can resume after its first line."""

    def __init__(self, source: Source) -> None:
        self._source, self._batches = source, source.read_lines(_MAX_ROW_BYTES)
        self._pending, self._row_bytes = deque[bytes](), 0
        self.row_lines, self.first_line_number = list[bytes](), 1
        quoting: Final = csv.QUOTE_NONE if source.format == "unquoted-tsv" else csv.QUOTE_MINIMAL
        self.create_reader = partial(csv.reader, quoting=quoting, skipinitialspace=True)

    def __next__(self) -> str:
        if not self._pending:
            self._pending.extend(next(self._batches)[1])
        self.row_lines.append(line := self._pending.popleft())
        self._row_bytes += len(line)
        if self._row_bytes > MIB:
            if self._row_bytes > _MAX_ROW_BYTES:
                raise csv.Error(f"the row exceeds the limit of {_MAX_ROW_BYTES // MIB} MiB")
            self._source.reserve_record(self._row_bytes, _MAX_ROW_BYTES)
        return line.decode(_BYTE_CODEC)

    def end_row(self) -> None:
        self.first_line_number += len(self.row_lines)
        self.row_lines, self._row_bytes = [], 0

    def unread_continuation_lines(self) -> None:
        self._pending.extendleft(reversed(self.row_lines[1:]))
        del self.row_lines[1:]


def read_records(source: Source) -> Iterator[bytes]:
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_ROW_BYTES))
    lines = _LineReader(source)
    if not (result := _find_header(source, lines)):
        return
    header, delimiter, column = result
    texts, batch_bytes, first_row_length = [], 0, 0
    may_have_lists = True
    for row in _parse_rows(source, lines, delimiter, len(header)):
        if row[0].removeprefix(_BOM) == header[0] and row[1:] == header[1:] != []:
            continue  # Concatenated files repeat their header.
        # Some programs end every row with a delimiter, and some omit empty trailing fields.
        first_row_length = first_row_length or len(row)
        is_unambiguous = len(row) == first_row_length or column == len(header) - 1
        is_padded = len(row) > len(header) and is_unambiguous and not any(row[len(header) :])
        is_short = column + 1 < len(row) < len(header)
        if len(row) == len(header) or is_padded or is_short:
            if is_short:
                source.diagnostics.add(SHORT_ROWS, source.path)
            text = row[column].encode(_BYTE_CODEC)
            if may_have_lists and text.strip():
                text, may_have_lists = _convert_cell(source, lines.first_line_number, text)
            texts.append(text)
            batch_bytes += len(row[column]) + 1
        elif any(map(str.strip, row)):
            message = f"the row has {len(row)} fields and the header {len(header)}"
            hint = f"Quote text that contains {delimiter!r} or a line break"
            source.reject_record(lines.first_line_number, message, hint)
        if batch_bytes >= source.buffer_bytes:
            yield source.join_records(texts)
            texts, batch_bytes = [], 0
    yield source.join_records(texts)


def _convert_cell(source: Source, line_number: int, cell: bytes) -> tuple[bytes, bool]:
    """Return the text, and whether later cells may be lists. After a cell of text they may not,
    so that a comment such as `[1, 2]` remains text."""
    is_token_list = source.settings.list_items == "tokens"
    if cell.lstrip().startswith(b"["):
        source.reserve_memory("a decoded record", _LIST_MEMORY_FACTOR * len(cell))
    try:
        value = cell.decode()
    except UnicodeDecodeError:  # The tokenizer reports it, or it is skipped with its word.
        if not is_token_list:
            return cell, False
        source.reject_record(line_number, "the text is not UTF-8", "Pass its --encoding")
        return b"", True
    items = parse_list(value)
    if items and Ellipsis in items:
        source.reject_record(line_number, "NumPy abbreviated the list", "Save it as Parquet")
        return b"", True
    if not is_token_list and (items is None or (len(items) == 1 and cell[-2:-1].isdigit())):
        return cell, items is not None  # `[1]` may be a citation.
    return encode_record(source, line_number, value if items is None else items) or b"", True


def _find_header(source: Source, lines: _LineReader) -> tuple[_Row, str, int] | None:
    """Return (header, delimiter, text column). A spreadsheet may write a title above the header."""
    field, longest_row = source.settings.text_field, _Row()
    casefolded_field = field.casefold()
    delimiters = _DELIMITERS if source.format == "csv" else "\t" + _DELIMITERS
    for line in islice(lines, _MAX_HEADER_LINE_NUMBER):
        lines.end_row()
        candidates = [(next(lines.create_reader([line], delimiter=d)), d) for d in delimiters]
        candidates.sort(key=lambda candidate: -len(candidate[0]))
        for header, delimiter in candidates:
            names = _decode_fields(header)
            # After a row with as many fields, this is a data row with a value equal to `field`.
            if _count_fields(names) <= _count_fields(longest_row):
                continue
            columns = [i for i, name in enumerate(names) if name == field]
            columns = columns or [
                i for i, name in enumerate(names) if name.casefold() == casefolded_field
            ]
            if len(columns) > 1:
                raise InputError(f"{source.path} has two columns {field!r}. Rename one.")
            if columns:
                if longest_row:
                    source.diagnostics.add(IGNORED + "a title above the header", source.path)
                return header, delimiter, columns[0]
        if match := re.match(r'"?sep=(.)"?\s*$', line):
            delimiters = match[1] if match[1] in _DELIMITERS else delimiters
        else:
            longest_row = max(longest_row, _decode_fields(candidates[0][0]), key=_count_fields)
    if not longest_row and next(lines, None) is None:
        return None
    hint = "Set --text-field, add a header, exclude the file or pass --corpus-format text"
    message = format_missing_field(field, filter(None, longest_row))
    raise InputError(f"{source.path}: {message}. {hint}.")


def _count_fields(fields: _Row) -> int:
    """Count non-empty fields, and the unnamed index column that pandas writes."""
    count = sum(map(bool, fields))
    return count + (count > 1 and not fields[0])


def _decode_fields(fields: _Row) -> _Row:
    return [field.encode(_BYTE_CODEC).decode(errors="replace").strip() for field in fields]


def _parse_rows(
    source: Source, lines: _LineReader, delimiter: str, column_count: int
) -> Iterator[_Row]:
    reader, is_tsv = lines.create_reader(lines, delimiter=delimiter, strict=True), delimiter == "\t"
    while True:
        try:
            row = next(reader)
            if is_tsv and column_count > 1 and len(lines.row_lines) > 1:
                tab_counts = (line.count(b"\t") for line in lines.row_lines if line.strip())
                if all(count == column_count - 1 for count in tab_counts):
                    raise csv.Error("the lines that it would join are complete rows")
            if row:
                yield row
        except StopIteration:
            return
        except csv.Error as error:
            lines.unread_continuation_lines()
            text = lines.row_lines[0].decode(_BYTE_CODEC).rstrip("\r\n")
            # Most TSV is unquoted, and its text may start with a quotation mark.
            if is_tsv and text.count("\t") == column_count - 1 and not text.count('"') % 2:
                yield text.split("\t")
            else:
                message = f"a quote is unclosed, or closed inside its field ({error})"
                hint = "Close it, and double the quotes inside a field"
                hint += ", pass --corpus-format unquoted-tsv if quotes are literal" * is_tsv
                source.reject_record(lines.first_line_number, message, hint)
        lines.end_row()
