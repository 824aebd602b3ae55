"""Corpora from Python iterables of strings, token lists or records. They are spooled to a temporary
file, which supports generators and provides the content digest that detects a change."""

import hashlib
import io
import os
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import IO, Any

from lexwalk.corpus.diagnostics import EMPTY, SKIPPED, ReadDiagnostics
from lexwalk.corpus.files import Corpus, CorpusFile
from lexwalk.corpus.selection import select_corpus
from lexwalk.corpus.source import RECORD_END, format_missing_field
from lexwalk.corpus.token_lists import encode_text, join_tokens
from lexwalk.errors import InputError
from lexwalk.execution.collections import compute_items, is_collection
from lexwalk.settings.counting import TextSettings
from lexwalk.store.directory import Directory
from lexwalk.store.spool import Spool

TEXTS, TOKEN_LISTS = "texts from Python", "token lists from Python"
_FILE_BYTES = 8 * 2**20
_HEAD_LENGTH = 100
_PATH_PATTERN = re.compile(
    r"[!-~]*|.*/[^\s/]*\*\S*|((\.{0,2}|~)/\w|\w+://|[A-Z]:\\).*"
    r"|.*[^\s.]\.(txt|jsonl?|parquet|[ct]sv|wet|gz|bz2|xz|zst)"
)


@dataclass(frozen=True, kw_only=True)
class _SpooledFile(CorpusFile):
    """A range of a spool. Its `path` is only a name."""

    spool: Spool
    byte_range: range

    def open(self, request_bytes: int = 0) -> IO[bytes]:
        return io.BytesIO(self.spool.read_bytes(self.byte_range))


def open_corpus(source: Any, settings: TextSettings, client: Any = None) -> Corpus:
    """Accept every corpus argument of `count` and `train`."""
    if isinstance(source, str | os.PathLike):
        return select_corpus(source, settings)
    if hasattr(source, "columns") and hasattr(source, "iloc"):
        if settings.text_field not in source.columns:
            message = format_missing_field(settings.text_field, source.columns)
            raise InputError(f"In the data frame {message}. Set --text-field.")
        source = source[settings.text_field]
    if is_collection(source):
        return _spool_items(compute_items(source, client), settings)
    is_iterable = isinstance(source, Iterable) or hasattr(source, "__getitem__")
    if isinstance(source, bytes | Mapping) or not is_iterable:
        raise InputError(f"The corpus has type {type(source).__name__}. Pass paths or texts.")
    # The iteration order of a set differs between processes.
    items = iter(sorted(source, key=str) if isinstance(source, set | frozenset) else source)
    # An iterator may yield the same list object repeatedly, with different content.
    head = [item.copy() if isinstance(item, list) else item for item in islice(items, _HEAD_LENGTH)]
    if not head:
        raise InputError("The corpus is empty. If it is a generator, it is exhausted.")
    if not _is_path_list(head):
        return _spool_items(chain(head, items), settings)
    paths: list[Any] = [*head, *items]
    if non_paths := [item for item in paths if not isinstance(item, str | os.PathLike)]:
        raise InputError(f"The corpus mixes paths with {non_paths[0]!r:.60}. Pass one type.")
    return select_corpus(paths, settings)


def upload_corpus(corpus: Corpus, directory: Directory) -> Corpus:
    """Copy spooled files into the run, where workers in other processes can read them."""
    files = []
    for file in corpus.files:
        with file.open() as stream:
            directory.write_file(file.name, stream.read())
        files.append(
            CorpusFile(str(directory / file.name), file.size, file.version, is_spooled=True)
        )
    return replace(corpus, files=tuple(files))


def _is_path_list(items: list[Any]) -> bool:
    """Ambiguous strings are paths, so that a mistyped path is never counted as text."""
    if not all(isinstance(item, str) for item in items):
        return any(isinstance(item, os.PathLike) for item in items)
    existing_paths = set(filter(os.path.exists, items))  # Path.exists raises for an invalid name.
    # A text may equal an existing name such as "data" by chance, but not "data/a.txt".
    if any(re.search(r"\w[/\\.]\w", item) for item in existing_paths):
        return True
    return all(map(_PATH_PATTERN.fullmatch, set(items) - existing_paths))


def _spool_items(items: Iterable[Any], settings: TextSettings) -> Corpus:
    spool, diagnostics = Spool(), ReadDiagnostics()
    files, kinds, buffer = list[CorpusFile](), set[str](), bytearray()

    def flush_buffer() -> None:
        location: Any = {"spool": spool, "byte_range": spool.append_bytes(buffer)}
        name, version = f"<iterable>/{len(files)}", (hashlib.sha256(buffer).hexdigest(), 0)
        files.append(_SpooledFile(name, len(buffer), version, is_spooled=True, **location))
        buffer.clear()

    for index, item in enumerate(items):
        try:
            text = _encode_item(item, settings.text_field, kinds, diagnostics)
        except (TypeError, KeyError, UnicodeError) as error:
            if not settings.skip_bad_records:
                message = f"Item {index:,} of the corpus, {item!r:.60}, is not a str or token list"
                raise InputError(f"{message}: {error}. Fix it, or set skip_bad_records.") from None
            diagnostics.add(SKIPPED, "the items")
            continue
        if len(kinds) > 1:
            raise InputError(f"At item {index:,} the corpus mixes strings and token lists.")
        if not text:
            diagnostics.add(EMPTY, "the items")
        if buffer and len(buffer) + len(text) >= _FILE_BYTES:
            flush_buffer()
        buffer += text + RECORD_END
    if not kinds:
        raise InputError("The corpus is empty: none of its items contains text.")
    flush_buffer()
    return Corpus(tuple(kinds), tuple(files), diagnostics)


def _encode_item(item: Any, field: str, kinds: set[str], diagnostics: ReadDiagnostics) -> bytes:
    """Also add the item's kind to `kinds`, unless it is a missing value."""
    if isinstance(item, Mapping):
        if field not in item:
            raise TypeError(format_missing_field(field, item) + " (set text_field)")
        item = item[field]
    is_nan = isinstance(item, float) and item != item
    if item is None or is_nan or item is getattr(sys.modules.get("pandas"), "NA", None):
        return b""
    if isinstance(item, bytes | bytearray):
        raise TypeError("decode it first")
    is_text = isinstance(item, str)
    data = encode_text(item.replace("\0", " ") if is_text else join_tokens(item, diagnostics))
    kinds.add(TEXTS if is_text else TOKEN_LISTS)
    return data
