"""Parquet, as in FineWeb and Hugging Face's Wikipedia. Only the text column is read."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute
import pyarrow.parquet

from lexwalk.corpus.diagnostics import EMPTY
from lexwalk.corpus.formats.records import encode_record
from lexwalk.corpus.source import MAX_RECORD_BYTES, MIB, RECORD_END, Source, format_missing_field
from lexwalk.errors import InputError
from lexwalk.kernels.strings import terminate_strings

_LIBRARY_BYTES = 60 * MIB
_PAGE_ROW_COUNT = 1024  # Writers check a page's size only once per this many rows.
_COPIES_PER_PAGE = 3.25
_MAX_BATCH_GROWTH = 32
_MAX_VECTORISED_BYTES = 8 * MIB
_MEMORY_PER_DECODED_BYTE = 30
_MIXED_ERROR = "the corpus mixes strings and lists, and {!r} is a column of strings"
_NON_ASCII_SPACE = re.compile(r"[^\S\0-\x7f]")
_READER_OPTIONS = {"buffer_size": MIB, "pre_buffer": False, "page_checksum_verification": True}
_OFFSET_TYPES = {pyarrow.string(): np.int32, pyarrow.large_string(): np.int64}
_BINARY_TYPES = {
    pyarrow.string(): pyarrow.binary(),
    pyarrow.large_string(): pyarrow.large_binary(),
    pyarrow.string_view(): pyarrow.binary_view(),
}


def read_records(source: Source) -> Iterator[bytes]:
    """Read the row groups whose offset in the column, scaled to the file size, is in the span."""
    source.reserve_memory("Parquet", _LIBRARY_BYTES)
    with ExitStack() as stack:
        stream, span = source.stream, source.span
        if source.is_compressed or not span.file.supports_ranges:  # The footer requires seek().
            stream = stack.enter_context(tempfile.TemporaryFile())
            stream.writelines(source.buffers)
        with _translate_errors(f"{source.path} is truncated, or is not Parquet"):
            file = pyarrow.parquet.ParquetFile(stream, **_READER_OPTIONS)
        name = _find_column(source, file)
        paths = [file.schema.column(index).path + "." for index in range(len(file.schema))]
        leaves = [index for index, path in enumerate(paths) if path.startswith(name + ".")]
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        sizes = [sum(group.column(i).total_uncompressed_size for i in leaves) for group in groups]
        total_bytes, offset, row = sum(sizes) + 1, 0, 1
        for index, (group, size) in enumerate(zip(groups, sizes, strict=True)):
            if group.num_rows and span.start <= offset * span.file.size // total_bytes < span.stop:
                row_range = f"rows {row:,} to {row + group.num_rows - 1:,}"
                with _translate_errors(f"{source.path} is corrupt in {row_range}"):
                    for buffer, fraction in _read_row_group(source, file, name, index, size, row):
                        position = int((offset + fraction * size) * span.file.size / total_bytes)
                        source.consumed_bytes = max(1, position - span.start)
                        yield buffer
            offset, row = offset + size, row + group.num_rows


@contextmanager
def _translate_errors(message: str) -> Iterator[None]:
    try:
        yield
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{message} ({str(error).strip()}). Download or write it again.") from None


def _find_column(source: Source, file: Any) -> str:
    """Return the name of the top-level column that contains `text_field`."""
    field, schema = source.settings.text_field, file.schema_arrow
    name = field if field in schema.names else field.partition(".")[0]
    message = format_missing_field(field, schema.names)
    if name in schema.names:
        dtype = schema.types[schema.names.index(name)]
        if name != field and pyarrow.types.is_nested(dtype):
            return name
        item_type = _get_item_type(dtype)
        is_list = pyarrow.types.is_nested(dtype)
        is_string = item_type in (*_BINARY_TYPES, *_BINARY_TYPES.values())
        if is_string and not is_list and source.settings.list_items == "tokens":
            raise InputError(f"{source.path}: {_MIXED_ERROR.format(name)}. Count them separately.")
        is_integer_list = is_list and pyarrow.types.is_integer(item_type)
        if name == field and (is_string or is_integer_list or item_type == pyarrow.null()):
            return name
        message = (
            f"the field {name!r} has type {dtype}, not string or a list of strings or integers"
        )
    raise InputError(f"{source.path}: {message}. Set --text-field.")


def _get_item_type(dtype: Any) -> Any:
    """Return the type inside any lists and dictionaries."""
    return _get_item_type(dtype.value_type) if hasattr(dtype, "value_type") else dtype


def _read_row_group(
    source: Source, file: Any, name: str, index: int, size: int, first_row: int
) -> Iterator[tuple[bytes, float]]:
    """Yield (text, fraction of the group's rows that has been read)."""
    row, row_count = first_row, file.metadata.row_group(index).num_rows
    if row_count == 1 and size > MAX_RECORD_BYTES + MIB:
        source.reject_length(f"row {row:,}")
        return
    page_bytes = min(size, size * _PAGE_ROW_COUNT // row_count + MIB)
    source.reserve_memory("a page", _COPIES_PER_PAGE * page_bytes)
    max_row_count = min(_PAGE_ROW_COUNT, max(1, source.buffer_bytes * row_count // max(1, size)))
    for batch in file.iter_batches(1, [index], [name], use_threads=False):
        # Dictionary encoding stores a repeated text once, so row sizes are measured per batch.
        rows_per_buffer = max(1, source.buffer_bytes * len(batch) // max(1, batch.nbytes))
        file.reader.set_batch_size(
            min(max_row_count, rows_per_buffer, _MAX_BATCH_GROWTH * len(batch))
        )
        source.reserve_memory("a page", _COPIES_PER_PAGE * max(page_bytes, batch.nbytes))
        is_nested = pyarrow.types.is_nested(batch.column(0).type)
        for buffer in (
            _read_lists(source, batch, row)
            if is_nested
            else _read_values(source, batch.column(0), row)
        ):
            yield buffer, (row + len(batch) - first_row) / row_count
        row += len(batch)


def _read_lists(source: Source, batch: Any, first_row: int) -> Iterator[bytes]:
    column = batch.column(0)
    is_flat = hasattr(column.type, "value_type") and not pyarrow.types.is_nested(
        column.type.value_type
    )
    if is_flat and source.settings.list_items == "tokens":
        items = column.flatten()
        if pyarrow.types.is_dictionary(items.type):
            items = items.dictionary_decode()
        source.reserve_memory(
            "a decoded batch", _MEMORY_PER_DECODED_BYTE * len(items) + 4 * items.nbytes
        )
        if (lines := _join_items(column, items)) is not None:
            yield from _read_values(source, lines, first_row)
            return
    source.reserve_memory("a decoded batch", _MEMORY_PER_DECODED_BYTE * batch.nbytes)
    if is_flat and _get_item_type(column.type) in _BINARY_TYPES.values():
        column = column.cast(pyarrow.large_list(pyarrow.large_string()))
    records = ({batch.schema.names[0]: value} for value in column.to_pylist())
    texts = (encode_record(source, f"row {i:,}", x) for i, x in enumerate(records, first_row))
    yield source.join_records([text for text in texts if text is not None])


def _join_items(lists: Any, items: Any) -> Any:
    """Return each list's space-separated items, or None if an item contains whitespace."""
    items = items.cast(pyarrow.large_string()).fill_null("")
    data = np.frombuffer(items.buffers()[2] or b"", np.uint8)
    if len(data) and data.min() <= ord(" "):
        return None
    if (
        len(data)
        and data.max() > 127
        and _NON_ASCII_SPACE.search(str(data.data, "utf-8", "ignore"))
    ):
        return None
    lengths = pyarrow.compute.list_value_length(lists).fill_null(0).to_numpy()
    offsets = np.append(0, np.cumsum(lengths, dtype=np.int64))
    separator = pyarrow.scalar(" ", pyarrow.large_string())
    return pyarrow.compute.binary_join(
        pyarrow.LargeListArray.from_arrays(offsets, items), separator
    )


def _read_values(source: Source, values: Any, first_row: int) -> Iterator[bytes]:
    if pyarrow.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    dtype = _OFFSET_TYPES.get(values.type)
    if dtype and values.nbytes < _MAX_VECTORISED_BYTES and not source.validates_utf8:
        _, offset_buffer, data = values.buffers()  # This path creates no Python object per row.
        offsets = np.frombuffer(offset_buffer, dtype)[values.offset :][: len(values) + 1]
        source.diagnostics.add(EMPTY, source.path, count=int((np.diff(offsets) == 0).sum()))
        yield terminate_strings(np.frombuffer(data, np.uint8), offsets.astype(np.int64)).tobytes()
        return
    if values.type in _BINARY_TYPES:
        values = values.view(_BINARY_TYPES[values.type])
    for row, value in enumerate(values, first_row):
        if not (text := value.as_py()):
            source.diagnostics.add(EMPTY, source.path)
        elif len(text) > MAX_RECORD_BYTES:
            source.reject_length(f"row {row:,}")
        else:
            source.validate_utf8(f"row {row:,}", text)
            yield text.replace(RECORD_END, b" ")
            yield RECORD_END
