"""Streams the parse events of JSON from ijson, and builds values of limited size from them."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import ijson

from lexwalk.corpus.formats.records import replace_lone_surrogates
from lexwalk.corpus.source import MIB, Source
from lexwalk.errors import InputError

_MAX_RECORD_BYTES = 32 * MIB
_BATCH_BYTES = 2**17
_MEMORY_PER_BYTE, _MEMORY_PER_EVENT = 12, 150
_INCOMPLETE_SUFFIX_BYTES = rb"\u0123456789abcdefABCDEF-NInity"  # In escapes and in constants.
_STRING_OR_CONSTANT = re.compile(rb'(?s)("(?:[^"\\]++|\\.)*+"?)|NaN|-?Infinity')


class EventReader:
    """`ijson.items` is not used: it has no size limit, and its memory is quadratic in the depth."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.record_number = 1
        # Counted in whole batches since the last call of `end_record`.
        self.record_bytes = self._event_count = 0
        self.events = chain.from_iterable(self._parse_buffers(source.read_text()))

    @property
    def location(self) -> str:
        return f"record {self.record_number:,}"

    def end_record(self) -> None:
        self.record_bytes = self._event_count = 0

    def read_value(self, event: str, value: Any) -> Any:
        """Build the value that starts with `event`."""
        if event == "start_array":
            return list(self.read_items())
        if event != "start_map":
            return value
        members = {}
        for event, key in self.events:
            if event == "end_map":
                break
            event, value = next(self.events)
            members[key] = value if value is not None else self.read_value(event, value)
        return members

    def read_items(self) -> Iterator[Any]:
        """Yield the remaining items of the current array."""
        for event, value in self.events:
            if value is not None:
                yield value
            elif event == "end_array":
                return
            else:
                yield self.read_value(event, value)

    def _parse_buffers(self, buffers: Iterable[bytes]) -> Iterator[list[tuple[str, Any]]]:
        events = ijson.sendable_list()
        parser = ijson.basic_parse_coro(events, multiple_values=True)
        is_blank = True
        try:
            for batch in _standardize_batches(self._split_batches(buffers)):
                is_blank = is_blank and batch.isspace()
                parser.send(batch)
                self._event_count += len(events)
                yield events
                events.clear()
            if not is_blank:
                parser.close()
            yield events
        except (ijson.JSONError, ValueError, ArithmeticError) as error:
            if isinstance(error, InputError):
                raise
            yield events  # The records before the error determine its location.
            raise self._create_syntax_error(error) from None

    def _split_batches(self, buffers: Iterable[bytes]) -> Iterator[bytes]:
        """Batch offsets depend only on the content, and so do the limits that count batches."""
        pending = bytearray()
        for buffer in buffers:
            pending += buffer
            # The parser rescans an incomplete string for each batch, so batches grow with it.
            while len(pending) >= (batch_bytes := max(_BATCH_BYTES, self.record_bytes // 16)):
                self._reserve_batch(batch_bytes)
                yield bytes(pending[:batch_bytes])
                del pending[:batch_bytes]
        yield bytes(pending)

    def _reserve_batch(self, batch_bytes: int) -> None:
        if self.record_bytes > _MAX_RECORD_BYTES:
            message = f"the record is longer than the limit of {_MAX_RECORD_BYTES // MIB} MiB"
            raise InputError(f"{self._source.path}, {self.location}: {message}. Split it.")
        self.record_bytes += batch_bytes
        size = _MEMORY_PER_BYTE * self.record_bytes + _MEMORY_PER_EVENT * self._event_count
        self._source.reserve_memory("a long record", size)

    def _create_syntax_error(self, error: Exception) -> InputError:
        """The parser cannot resume, so `skip_bad_records` does not apply."""
        text = error.args[0] if error.args else ""
        text = text.decode(errors="replace") if isinstance(text, bytes) else str(text)
        cause, _, excerpt = text.partition("\n")
        excerpt = excerpt.partition("\n")[0].strip()
        message = f"it is not JSON ({cause.rstrip('.')}{f', in {excerpt!r}' * bool(excerpt)})"
        hint = "Correct it, or pass --corpus-format text if it is plain text"
        if "EOF" in cause:
            hint = "The file is truncated. Download or write it again"
        elif "utf" in cause.lower():
            hint = "Pass its --encoding"
        return InputError(f"{self._source.path}, {self.location}: {message}. {hint}.")


def _standardize_batches(batches: Iterable[bytes]) -> Iterator[bytes]:
    """Replace what Python's `json` writes and ijson rejects: lone surrogates, NaN and Infinity."""
    pending, open_quote = b"", b""
    for batch in chain(filter(None, batches), [b""]):
        end = len(batch.rstrip(_INCOMPLETE_SUFFIX_BYTES))
        if batch and not end:
            pending += batch
            continue
        data, pending = replace_lone_surrogates(pending + batch[:end]), batch[end:]
        if b"NaN" in data or b"Infinity" in data:
            data = _STRING_OR_CONSTANT.sub(lambda match: match[1] or b"null", open_quote + data)
            data = data[len(open_quote) :]
        if (data.count(b'"') - data.replace(b"\\\\", b"").count(b'\\"')) % 2:
            open_quote = b"" if open_quote else b'"'
        if data:
            yield data
