"""Plain text. A file is one record, of any length."""

from collections.abc import Iterator

from lexwalk.corpus.source import RECORD_END, Source


def read_records(source: Source) -> Iterator[bytes]:
    yield from source.read_text()
    if source.span.stop == source.span.file.size:
        yield RECORD_END
