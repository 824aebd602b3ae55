"""Selects the files of a corpus that are read, including the members of its archives. Skipped files
are omitted before the corpus is identified, so adding one invalidates no stored stage."""

import logging
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from itertools import accumulate

from lexwalk.corpus import archives, inspection
from lexwalk.corpus.copies import find_copies
from lexwalk.corpus.diagnostics import IGNORED, UNSUPPORTED_FORMAT, ReadDiagnostics
from lexwalk.corpus.exclusions import (
    EXCLUDED_TOPIC,
    HIDDEN_TOPIC,
    MARKER_NAME,
    Exclusions,
    is_hidden,
)
from lexwalk.corpus.files import Corpus, CorpusFile, FileOpener, filter_files, find_corpus
from lexwalk.corpus.formats.detection import BINARY, FORMAT_BY_SUFFIX
from lexwalk.corpus.inspection import (
    CATALOG,
    CODE,
    MALFORMED,
    NO_TEXT_FIELD,
    README,
    TEXT,
    UNVERIFIED,
    VECTORS,
)
from lexwalk.errors import InputError
from lexwalk.settings.counting import TextSettings
from lexwalk.store.compression import detect_codec, read_decompressed
from lexwalk.store.storage import Location

_Categories = dict[CorpusFile, str]
_ARCHIVE_KINDS = (archives.ZIP, archives.TAR, archives.COMPRESSED_TAR)
_READ_CATEGORIES = (TEXT, UNVERIFIED)
# Skipping these loses no text, so they are logged without a warning.
_EXPECTED_CATEGORIES = (VECTORS, README, inspection.METADATA, inspection.REPORT, inspection.RUN)
_MAX_INSPECTED_SHARDS = 16
_REQUEST_THREADS = 8
_MIN_DOMINANT_BYTES, _DOMINANT_RATIO = 2**16, 10
_MAX_MEASURED_ARCHIVE_BYTES, _READ_BYTES = 2**24, 2**20
_SHARD_NUMBER = re.compile(r"[0-9a-f]{8,}|\d+")
_SPLIT_NAME = re.compile(r"(?<![^_.-])(train|test|valid|validation|val|dev|[a-z])(?=[_.-])")


def select_corpus(sources: Location | Iterable[Location], settings: TextSettings) -> Corpus:
    exclusions = Exclusions(settings.exclude)
    corpus = find_corpus(sources, exclusions)
    diagnostics = corpus.diagnostics
    categories = _Classifier(settings, exclusions, diagnostics).classify_files(corpus.files)
    for pattern in sorted(exclusions.unmatched_patterns):
        logging.getLogger("lexwalk").warning("--exclude %r matches no file of the corpus.", pattern)
    _mark_companion_files(categories)
    _mark_damaged_shards(categories)
    selected_categories, files = _select_categories(categories, settings), []
    for file, category in categories.items():
        if category in selected_categories:
            files.append(file)
        else:
            prefix = IGNORED if category in _EXPECTED_CATEGORIES else UNSUPPORTED_FORMAT
            diagnostics.add(prefix + category, file.path)
    copies = find_copies(files)
    for copy, original in copies.items():
        diagnostics.add(IGNORED + "copies", f"{copy.path} (same as {original.path})")
    originals = tuple(file for file in files if file not in copies)
    corpus = replace(corpus, files=originals, listed_files=corpus.files)
    if not corpus.size:
        raise corpus.create_empty_error(diagnostics)
    return corpus


class _Classifier:
    def __init__(
        self, settings: TextSettings, exclusions: Exclusions, diagnostics: ReadDiagnostics
    ) -> None:
        self._settings, self._exclusions, self._diagnostics = settings, exclusions, diagnostics

    def classify_files(self, files: tuple[CorpusFile, ...]) -> _Categories:
        """Replaces each archive with its members."""
        series = defaultdict(list)
        for file in files:
            series[_get_series_name(file)].append(file)
        with ThreadPoolExecutor(_REQUEST_THREADS) as pool:
            map_function = map if all(file.inode_state for file in files) else pool.map
            results = map_function(self._classify_series, series.values())
            outer_categories = dict(pair for result in results for pair in result)
        categories: _Categories = {}
        for file in files:
            if (category := outer_categories[file]) in _ARCHIVE_KINDS:
                categories |= self._classify_members(replace(file, archive_kind=category))
            else:
                categories[file] = category
        return categories

    def _classify_series(self, files: Iterable[CorpusFile]) -> list[tuple[CorpusFile, str]]:
        with closing(FileOpener()) as opener:
            text_counts = Counter[str]()
            return [(file, self._classify_file(file, opener, text_counts)) for file in files]

    def _classify_file(
        self, file: CorpusFile, opener: FileOpener, text_counts: Counter[str]
    ) -> str:
        """Opening every shard of a large corpus on the client would be slow."""
        series_name = _get_series_name(file)
        if not file.size or text_counts[series_name] >= _MAX_INSPECTED_SHARDS:
            return TEXT
        with opener.open_file(file, is_prefix_read=True) as stream:
            category = inspection.classify_file(file, stream, self._settings)
        text_counts[series_name] += category in _READ_CATEGORIES
        return category

    def _classify_members(self, archive: CorpusFile) -> _Categories:
        entries, text_counts, nested_bytes = dict[str, tuple[CorpusFile, str]](), Counter[str](), 0
        limit = archives.get_expansion_limit(archive.size)
        with closing(FileOpener()) as opener:
            for file in filter_files(self._list_members(archive, opener), self._diagnostics):
                if file.path in entries:  # Extraction would overwrite it.
                    self._diagnostics.add(IGNORED + "replaced by a later member", file.path)
                entries[file.path] = file, self._classify_file(file, opener, text_counts)
                if archive.size <= _MAX_MEASURED_ARCHIVE_BYTES:
                    nested_bytes += _measure_content(file, opener, limit - nested_bytes)
                    if nested_bytes > limit:
                        raise archives.create_expansion_error(archive.path)
        total_bytes, categories = sum(file.size for file, _ in entries.values()), {}
        for file, category in sorted(entries.values(), key=lambda entry: _get_order(entry[0])):
            if category in _ARCHIVE_KINDS:
                hint = f"Extract {archive.name}, or pass --exclude"
                raise InputError(f"{file.path} is an archive within an archive. {hint}.")
            if file.size and archive.size > _MAX_MEASURED_ARCHIVE_BYTES:
                file = replace(file, max_content_bytes=limit * file.size // total_bytes)
            if file.size:
                categories[file] = category
        return categories

    def _list_members(self, archive: CorpusFile, opener: FileOpener) -> Iterator[CorpusFile]:
        for member in opener.open_archive(archive).list_members():
            parts = [part for part in member.name.split("/") if part not in ("", ".")]
            path = "/".join([archive.path, *parts])
            if self._exclusions.matches(path, archive.path):
                self._diagnostics.add(EXCLUDED_TOPIC, path)
            elif any(map(is_hidden, parts)) or any(map(MARKER_NAME.fullmatch, parts[:-1])):
                self._diagnostics.add(HIDDEN_TOPIC, path)
            elif not member.is_regular:
                self._diagnostics.add(IGNORED + "links and devices", path)
            elif member.defect:
                raise InputError(f"{path} {member.defect}. Extract the archive, or pass --exclude.")
            else:
                yield archive.create_member_file(path, member)


def _get_series_name(file: CorpusFile) -> str:
    return _SHARD_NUMBER.sub("0", file.name)


def _get_order(file: CorpusFile) -> tuple[str, int] | str:
    """Members are ordered as their extracted files, unless that would need backward seeks."""
    return file.storage_order if file.sequential_archive else file.path


def _measure_content(file: CorpusFile, opener: FileOpener, max_bytes: int) -> int:
    """A member may be compressed itself. Its reader reports any corruption."""
    size = 0
    with suppress(*archives.READ_ERRORS), opener.open_file(file) as stream:
        if not detect_codec(stream.read(16)):
            return file.size
        for size in accumulate(map(len, read_decompressed(stream, _READ_BYTES))):
            if size > max_bytes:
                break
    return size


def _mark_companion_files(categories: _Categories) -> None:
    """Word lists, report tables and a run's files are identified by another file."""
    paths, runs = dict[str, str](), list[str]()
    for file, category in categories.items():
        directory = file.path.removesuffix(file.name)
        if category == VECTORS:
            for stem in (file.path, posixpath.splitext(file.path)[0]):
                paths |= dict.fromkeys((f"{stem}.words.txt", f"{stem}.metadata.tsv"), VECTORS)
        elif category == inspection.REPORT:
            paths |= dict.fromkeys((f"{directory}tables", f"{directory}figures"), category)
        elif category == inspection.RUN:
            runs.append(directory)
    for file, category in categories.items():
        if file.path.startswith(tuple(runs)):
            categories[file] = inspection.RUN
        elif file.path in paths:
            categories[file] = paths[file.path]
        elif paths and file.suffix in (".csv", ".png"):
            categories[file] = paths.get(file.path[: -len(file.name) - 1], category)


def _mark_damaged_shards(categories: _Categories) -> None:
    """A file that is named like the texts is an error if it is unreadable, not a stray file."""
    suspects = [f for f, c in categories.items() if c in (BINARY, MALFORMED, NO_TEXT_FIELD)]
    if not suspects:
        return
    texts = [
        file for file, category in categories.items() if category in _READ_CATEGORIES and file.size
    ]
    names = {_SPLIT_NAME.sub("0", _get_series_name(file)) for file in texts}
    text_suffixes = {file.suffix for file in texts} - {""}
    suffixes = {BINARY: {".txt", *FORMAT_BY_SUFFIX, *text_suffixes}, MALFORMED: text_suffixes}
    for file in suspects:
        has_text_suffix = file.suffix in suffixes.get(categories[file], ())
        if has_text_suffix or _SPLIT_NAME.sub("0", _get_series_name(file)) in names:
            categories[file] = UNVERIFIED
        elif categories[file] == MALFORMED:
            categories[file] = NO_TEXT_FIELD


def _select_categories(categories: _Categories, settings: TextSettings) -> set[str]:
    """A file is stray only beside a corpus. Otherwise it is read, or its reader rejects it."""
    sizes, selected = Counter[str](), set(_READ_CATEGORIES)
    for file, category in categories.items():
        sizes[category] += file.size
    text_bytes = sizes[TEXT] + sizes[UNVERIFIED]
    min_bytes = max(_MIN_DOMINANT_BYTES, _DOMINANT_RATIO * text_bytes)
    dominant = max((CATALOG, NO_TEXT_FIELD, CODE), key=sizes.__getitem__)
    if sizes[dominant] > min_bytes:
        return {*selected, dominant}
    if text_bytes:
        suffixes = {file.suffix for file, category in categories.items() if category == TEXT}
        is_markdown = ".md" in suffixes and suffixes.isdisjoint(FORMAT_BY_SUFFIX)
        return selected | ({README} if is_markdown else set())
    known = (CATALOG, NO_TEXT_FIELD, CODE, *_EXPECTED_CATEGORIES)
    unsupported = {category for category in +sizes if category not in known}
    vectors = {VECTORS} if settings.corpus_format != "auto" else set()
    for group in ({CATALOG}, {NO_TEXT_FIELD}, unsupported, vectors):
        if any(map(sizes.__getitem__, group)):
            return selected | group
    if sizes[VECTORS]:
        path = next(file.path for file, category in categories.items() if category == VECTORS)
        hint = "Name a corpus, or pass --corpus-format text to count it"
        raise InputError(f"{path} contains vectors or their vocabulary, not text. {hint}.")
    if sizes[inspection.METADATA] and len(categories) > 1:
        return selected  # Beside a catalogue or a notebook, a script is not a corpus.
    return selected | {CODE if sizes[CODE] else README, inspection.METADATA}
