"""Read vectors from tables with named columns: Parquet, and CSV as pandas and R write it."""

import csv
import io
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import IO, Any, Literal, NamedTuple

import numpy as np

from lexwalk.vectors.blocks import (
    Block,
    ParseError,
    decode_text,
    is_number,
    quote_field,
    validate_dim,
)
from lexwalk.vectors.streams import validate_expansion

log = logging.getLogger("lexwalk")

_ColumnType = Literal["text", "integer", "float", "list", "other"]
_BATCH_ROWS = 4096
_SAMPLE_ROWS = 100
# In order of preference.
_WORD_COLUMN_NAMES = (
    "word",
    "words",
    "token",
    "term",
    "label",
    "name",
    "item",
    "node",
    "key",
    "id",
)
_INDEX_COLUMN_NAMES = ("", "Unnamed: 0", "__index_level_0__")
_NUMBERED_NAME = re.compile(r"(\D*)(\d{1,9})")
_LIST_SEPARATORS = str.maketrans("[](),", "     ")


class CsvLayout(NamedTuple):
    delimiter: str
    header: list[str] | None
    sample_rows: list[list[str]]


def find_word_column(names: Sequence[str]) -> int | None:
    names = [name.strip().lower() for name in names]
    return next((names.index(name) for name in _WORD_COLUMN_NAMES if name in names), None)


def detect_csv_layout(sample: bytes) -> CsvLayout | None:
    """None for GloVe text, which has whitespace between fields, no header and no quoting."""
    lines = [line.split() for line in sample.split(b"\n", _SAMPLE_ROWS)[:_SAMPLE_ROWS]]
    glove_votes = [len(f) > 1 and all(map(is_number, f[1:][-2:])) for f in lines if f]
    is_glove = 2 * sum(glove_votes) > len(glove_votes) and b"]" not in sample[-4:]
    for delimiter in "\t " if is_glove else "\t;, ":
        try:
            rows = [row for _, row in islice(_iter_rows([sample], delimiter), _SAMPLE_ROWS)]
        except ParseError:
            continue
        if not rows or len(rows[0]) < 2:
            continue
        if _is_header(rows[0], delimiter):
            # R's write.table omits the name of the column of row names.
            padding = [""] if len(rows) > 1 and len(rows[1]) == len(rows[0]) + 1 else []
            return CsvLayout(delimiter, padding + rows[0], rows[1:])
        if delimiter == "\t" and is_glove:
            return None
        if delimiter != " ":
            return CsvLayout(delimiter, None, rows)
    return None


def read_csv_blocks(line_blocks: Iterable[bytes], layout: CsvLayout) -> Iterator[Block]:
    delimiter, header, sample_rows = layout
    rows = _iter_rows(line_blocks, delimiter)
    if header is None:
        column_count = len(sample_rows[0])
        word_index, value_indices = 0, list(range(1, min(column_count, _count_fields(sample_rows))))
    elif sample_rows:
        next(rows)
        column_count = len(header)
        columns = ([row[i] for row in sample_rows if i < len(row)] for i in range(column_count))
        types = [_infer_column_type(column, delimiter) for column in columns]
        word_index, value_indices = _select_columns(list(map(_normalise_name, header)), types)
    else:
        return
    dim = 0
    while True:
        positions, words, vectors = [], [], []
        for line, row in islice(rows, _BATCH_ROWS):
            if len(row) != column_count:
                raise ParseError(
                    f"line {line:,} has {len(row):,} fields instead of {column_count:,}"
                )
            fields = [row[i] for i in value_indices]
            if len(fields) == 1 or delimiter != ",":
                fields = [value for field in fields for value in _split_values(field, delimiter)]
            validate_dim(dim := dim or len(fields))
            if len(fields) != dim:
                raise ParseError(f"line {line:,} has {len(fields):,} values instead of {dim:,}")
            try:
                vectors.append(np.fromiter(map(float, fields), np.float32, dim))
            except ValueError:
                value = quote_field(next(field for field in fields if not is_number(field)))
                raise ParseError(f"line {line:,} has {value} instead of a number") from None
            positions.append(line)
            words.append(row[word_index])
        if not words:
            return
        yield Block("line", positions, words, np.array(vectors))


def read_parquet_blocks(stream: IO[bytes]) -> Iterator[Block]:
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow.parquet import ParquetFile

    # Parquet needs random access, which a decompressing stream emulates by reading again.
    source = stream if isinstance(getattr(stream, "raw", None), io.FileIO) else None
    source = source or io.BytesIO(stream.read())
    try:
        file = ParquetFile(source, pre_buffer=False)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        value_count = sum(g.column(i).num_values for g in groups for i in range(g.num_columns))
        validate_expansion(value_count, source.seek(0, io.SEEK_END))
        schema = file.schema_arrow
        word_index, value_indices = _select_columns(schema.names, [*map(_get_type, schema.types)])
        for field in map(schema.field, value_indices):
            column_type = _get_type(field.type)
            if column_type in ("text", "other") or (column_type == "list" and value_indices[1:]):
                raise ParseError(f"its column {quote_field(field.name)} is not numeric")
        position, dim = 1, 0
        for batch in filter(len, file.iter_batches(_BATCH_ROWS, use_threads=False)):
            columns = [batch.column(i) for i in value_indices]
            if batch.column(word_index).null_count or any(c.null_count for c in columns):
                raise ParseError(
                    f"it has a null in rows {position:,} to {position + len(batch) - 1:,}"
                )
            if len(columns) == 1 and _get_type(columns[0].type) == "list":
                lengths = pc.list_value_length(columns[0]).to_numpy()
                validate_dim(dim := dim or int(lengths[0]))
                if (lengths != dim).any():
                    index = int((lengths != dim).argmax())
                    actual = f"{lengths[index]:,} values instead of {dim:,}"
                    raise ParseError(f"row {position + index:,} has {actual}")
                rows = columns[0].flatten().to_numpy(zero_copy_only=False).reshape(-1, dim)
            else:
                rows = np.column_stack([column.to_numpy() for column in columns])
            words = list(map(str, batch.column(word_index).to_pylist()))
            positions = range(position, position := position + len(batch))
            yield Block("row", positions, words, rows.astype(np.float32, copy=False))
    except (pa.ArrowException, OSError, UnicodeDecodeError):
        raise ParseError("it is a truncated or corrupt Parquet file") from None


def _select_columns(names: list[str], types: list[_ColumnType]) -> tuple[int, list[int]]:
    """Return the indices of the word column and of the value columns."""
    value_indices = [i for i, column_type in enumerate(types) if column_type == "list"]
    if len(value_indices) != 1:
        # Select by name, so that a column with an invalid value is reported instead of dropped.
        value_indices = _find_dimension_columns(names)
        # If pandas read the table without a header, the word column is the first of the series.
        if "text" in types[:2] and value_indices[:1] == [types.index("text")]:
            del value_indices[0]
    indices = [
        i for i, t in enumerate(types) if t in ("text", "integer") and i not in value_indices
    ]
    indices = [i for i in indices if types[i] == "text"] or indices
    indices = [i for i in indices if names[i] not in _INDEX_COLUMN_NAMES] or indices
    if not (value_indices and indices):
        listing = ", ".join(map(quote_field, names[:6])) + ", ..." * (len(names) > 6)
        raise ParseError(
            f"it is a table with the columns {listing}. Expected a column of words, and either a "
            "column of lists or numbered columns such as 0, 1, 2"
        )
    word_index = indices[find_word_column([names[i] for i in indices]) or 0]
    if types[word_index] == "integer" and names[word_index] in _INDEX_COLUMN_NAMES:
        log.warning("The table has no column of words, so its integer index is used as the words.")
    return word_index, value_indices


def _find_dimension_columns(names: list[str]) -> list[int]:
    """The longest series such as 0, 1, 2 or V1, V2, V3, in numeric order. Else x, y and z."""
    series = defaultdict(list)
    for index, name in enumerate(names):
        if name not in _INDEX_COLUMN_NAMES and (match := _NUMBERED_NAME.fullmatch(name.strip())):
            series[match[1]].append((int(match[2]), index))
    longest_series: list[tuple[int, int]] = max(series.values(), key=len, default=[])
    columns = sorted(longest_series)
    numbers = [number for number, _ in columns]
    is_series = any(numbers == [*range(start, start + len(numbers))] for start in (0, 1))
    if is_series and (len(numbers) > 1 or numbers == [0]):
        return [index for _, index in columns]
    indices = [index for index, name in enumerate(names) if name.lower() in ("x", "y", "z")]
    return indices if len(indices) > 1 else []


def _is_header(fields: list[str], delimiter: str) -> bool:
    fields = fields[: _count_fields([fields])]
    has_label = not fields[0] or find_word_column(fields[:1]) is not None
    numbers = [float(field) if is_number(field) else None for field in fields[1:]]
    start = 0 if numbers[:1] == [0] else 1
    if numbers and numbers == [*range(start, start + len(numbers))]:
        # pandas's default column names are also a valid vector.
        if delimiter in ",;":
            return has_label or fields[0] == "0" or (start == 0 and len(fields) > 2)
        return has_label and start == 0
    if delimiter == " ":
        indices = _find_dimension_columns(fields)
        return len(indices) > 1 and not any(map(is_number, fields))
    return any(field and _infer_column_type([field], delimiter) == "text" for field in fields[1:])


def _count_fields(rows: list[list[str]]) -> int:
    """Excludes the empty columns that spreadsheets append."""
    return max(index + 1 for row in rows for index, field in enumerate(row) if field.strip())


def _normalise_name(name: str) -> str:
    """A spreadsheet may reformat the column name 1 as 1.0."""
    return f"{float(name):g}" if is_number(name) else name


def _infer_column_type(fields: list[str], delimiter: str) -> _ColumnType:
    # pandas writes NaN as an empty field, and NumPy abbreviates a long array with an ellipsis.
    values = [_split_values(field, delimiter) for field in fields if field]
    numeric_count = sum(all(is_number(v) or v == "..." for v in row) for row in values)
    if 2 * numeric_count <= len(values):
        return "text"
    if all(len(row) > 1 for row in values):
        return "list"
    is_float = any(is_number(row[0]) and not row[0].removeprefix("-").isdigit() for row in values)
    return "float" if is_float else "integer"


def _split_values(field: str, delimiter: str) -> list[str]:
    """A field is a number, or a list such as [0.1, 0.2]. A decimal comma goes with semicolons."""
    if delimiter == ";" and "[" not in field:
        field = field.replace(",", ".")
    if delimiter == "\t" and field.count(",") == 1 and " " not in field and "[" not in field:
        return [field]  # Either a decimal comma or two values, so it must not be parsed.
    return field.translate(_LIST_SEPARATORS).split() or [field]


def _get_type(arrow_type: Any) -> _ColumnType:
    from pyarrow import types

    if types.is_dictionary(arrow_type):
        return "text" if _get_type(arrow_type.value_type) == "text" else "other"
    if str(arrow_type) in ("string", "large_string", "string_view"):
        return "text"
    if (
        types.is_list(arrow_type)
        or types.is_large_list(arrow_type)
        or types.is_fixed_size_list(arrow_type)
    ):
        return "list" if types.is_floating(arrow_type.value_type) else "other"
    if types.is_integer(arrow_type):
        return "integer"
    return "float" if types.is_floating(arrow_type) else "other"


def _iter_rows(line_blocks: Iterable[bytes], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not blank, with its line number."""
    lines = (line for data in line_blocks for line in io.StringIO(decode_text(data), newline=""))
    reader = csv.reader(lines, delimiter=delimiter)
    try:
        yield from ((reader.line_num, row) for row in reader if any(map(str.strip, row)))
    except csv.Error as error:
        raise ParseError(f"line {reader.line_num:,} is not valid CSV: {error}") from None
