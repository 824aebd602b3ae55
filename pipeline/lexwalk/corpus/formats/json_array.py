"""JSON with any line breaks: an array of records, an object that wraps one, or several values."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from lexwalk.corpus.formats.json_events import EventReader
from lexwalk.corpus.formats.records import encode_record
from lexwalk.corpus.source import MIB, Source
from lexwalk.errors import InputError

# An array is buffered up to this size, because the values after it determine its meaning.
_LOOKAHEAD_BYTES = MIB


def read_records(source: Source) -> Iterator[bytes]:
    reader, texts, batch_bytes = EventReader(source), [], 0
    try:
        for record in _RecordParser(source, reader):
            if (text := encode_record(source, reader.location, record)) is not None:
                texts.append(text)
                batch_bytes += len(text) + 1
            reader.record_number += 1
            reader.end_record()
            if batch_bytes >= source.buffer_bytes:
                yield source.join_records(texts)
                texts, batch_bytes = [], 0
    except RecursionError:
        message = "its nesting depth exceeds the recursion limit"
        raise InputError(f"{source.path}, {reader.location}: {message}. Correct it.") from None
    yield source.join_records(texts)


class _RecordParser:
    """Yields the records in each top-level value."""

    def __init__(self, source: Source, reader: EventReader) -> None:
        self._source, self._reader, self._field = source, reader, source.settings.text_field
        self._field_keys = {self._field, self._field.partition(".")[0]}
        self._next_event: tuple[str, Any] | None = None
        self._value_count = 0

    def __iter__(self) -> Iterator[Any]:
        while pair := self._next_event or next(self._reader.events, None):
            self._next_event, self._value_count = None, self._value_count + 1
            if pair[0] == "start_array":
                yield from self._read_array()
            elif pair[0] == "start_map":
                yield from self._read_object()
            else:
                yield pair[1]

    def _is_only_value(self) -> bool:
        """Call this after the end of a top-level value."""
        self._next_event = self._next_event or next(self._reader.events, None)
        return self._value_count == 1 and not self._next_event

    def _read_head(self, items: Iterator[Any]) -> tuple[list[Any], bool]:
        """Return the first of `items`, and whether there may be more."""
        head = []
        for item in items:
            head.append(item)
            if self._reader.record_bytes > _LOOKAHEAD_BYTES:
                return head, True
        return head, False

    def _read_array(self) -> Iterator[Any]:
        items = self._reader.read_items()
        first_item = next((item for item in items if item is not None), None)
        if first_item is None:
            return
        items = chain([first_item], items)
        if isinstance(first_item, dict | list):
            yield from items
            return
        head, is_partial = self._read_head(items)
        if not _has_only_identifiers(head) and (is_partial or self._is_only_value()):
            yield from chain(head, items)
        elif self._source.settings.list_items == "auto" and self._is_only_value():
            # Labels or ids beside a corpus of text are metadata, so report a missing field.
            yield dict.fromkeys(repr(item) for item in head)
        else:
            yield [*head, *items]

    def _read_object(self) -> Iterator[Any]:
        reader, members, streamed_key = self._reader, dict[str, Any](), None
        for event, key in reader.events:
            if event == "end_map":
                break
            event, value = next(reader.events)
            if event != "start_array":
                members[key] = reader.read_value(event, value)
                continue
            head, is_partial = self._read_head(items := reader.read_items())
            members[key] = head
            if is_partial and streamed_key is None and self._find_wrapper_keys(members) == [key]:
                streamed_key = key
                yield from chain(head, items)
            elif is_partial and key in self._field_keys:
                head.extend(items)
            elif is_partial:
                for _ in items:
                    reader.end_record()
        if streamed_key is None:
            yield from self._unwrap_object(members)
        elif self._find_wrapper_keys(members) != [streamed_key]:
            raise self._create_ambiguity_error(members)

    def _unwrap_object(self, members: dict[str, Any]) -> Iterable[Any]:
        if not self._is_only_value():
            return [members]
        column = members.get(self._field)
        if isinstance(column, dict) and all(map(str.isdecimal, column)):
            return column.values()  # The default of `DataFrame.to_json`.
        if len(keys := self._find_wrapper_keys(members)) > 1:
            raise self._create_ambiguity_error(keys)
        if keys:
            return members[keys[0]]
        if self._field_keys.isdisjoint(members):
            # The error for the missing field also lists the keys of the probable records.
            heads = (value[0] for value in members.values() if value and isinstance(value, list))
            keys = [key for item in heads if isinstance(item, dict) for key in item]
            return [dict.fromkeys([*members, *keys])]
        return [members]

    def _find_wrapper_keys(self, members: dict[str, Any]) -> list[str]:
        """Return the keys whose values are arrays of records."""
        arrays = {key: value for key, value in members.items() if value and isinstance(value, list)}
        if not self._field_keys.isdisjoint(members):
            return [self._field] if isinstance(arrays.get(self._field, [0])[0], list) else []
        # An array of strings or lists beside other keys is more often metadata, such as tags.
        if len(members) == len(arrays) == 1:
            [(key, items)] = arrays.items()
            is_text = isinstance(items[0], str) and not _has_only_identifiers(items)
            accepts_lists = self._source.settings.list_items != "auto"
            if is_text or (accepts_lists and isinstance(items[0], list)):
                return [key]
        return [key for key, items in arrays.items() if any(map(self._has_field, items))]

    def _has_field(self, item: Any) -> bool:
        return isinstance(item, dict) and not self._field_keys.isdisjoint(item)

    def _create_ambiguity_error(self, keys: Iterable[str]) -> InputError:
        names = ", ".join(repr(key[:40]) for key in list(keys)[:10])
        message = f"the records could be under more than one of the keys {names}"
        return InputError(f"{self._source.path}: {message}. Save each array in a separate file.")


def _has_only_identifiers(items: list[Any]) -> bool:
    """Whether each item is a number, null or an ASCII string without spaces."""
    return all(
        item.isascii() and " " not in item
        if isinstance(item, str)
        else not isinstance(item, dict | list)
        for item in items
    )
