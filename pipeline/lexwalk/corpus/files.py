"""The local and remote files of a corpus, with their metadata at the time of listing."""

import glob
import io
import os
import re
import weakref
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import IO, Any

import google_crc32c

from lexwalk.corpus.archives import COMPRESSED_TAR, TAR, ZIP, ArchiveReader, Member
from lexwalk.corpus.diagnostics import IGNORED, SKIPPED, UNSUPPORTED_FORMAT, ReadDiagnostics
from lexwalk.corpus.exclusions import (
    EXCLUDED_TOPIC,
    HIDDEN_TOPIC,
    MARKER_NAME,
    RUN_TOPIC,
    Exclusions,
    is_hidden,
)
from lexwalk.errors import InputError
from lexwalk.settings.paths import expand_home, list_paths
from lexwalk.store.compression import COMPRESSION_SUFFIXES, TAR_SUFFIXES, ReserveMemory
from lexwalk.store.directory import METADATA_FILE
from lexwalk.store.disk import Disk
from lexwalk.store.objects import ObjectStore
from lexwalk.store.run import DESKTOP_FILES, Run, compute_fingerprint
from lexwalk.store.storage import Location, find_storage
from lexwalk.store.streams import REQUEST_BYTES, RangeReader, SequentialReader

_SAMPLE_BYTES, _READ_BYTES = 4096, 2**18
_MAX_VERIFIED_FILES = 64


@dataclass(frozen=True)
class CorpusFile:
    path: str  # An absolute path or a URL.
    size: int
    # The mtime or ETag. Local files add a head and tail checksum, as copies may keep the mtime.
    version: tuple[int | str, int]
    inode_state: tuple[int, ...] = ()  # The inode and ctime. An edit or a copy changes them.
    supports_ranges: bool = True
    is_spooled: bool = False  # Written from a Python iterable. `version` is then its digest.
    link_name: str = ""  # A symlink's name, if only that identifies the format, as in a cache.
    archive_kind: str = ""  # Set if this file is an archive.
    archive: "CorpusFile | None" = None  # Set, with `member`, if this file is in an archive.
    member: Member | None = None
    max_content_bytes: int = 0  # A member's share of the archive's expansion limit, if non-zero.

    @cached_property
    def name(self) -> str:
        return self.link_name or PurePosixPath(self.path).name

    @property
    def metadata(self) -> tuple[object, ...]:
        return self.path, self.size, self.version, *filter(None, [self.link_name])

    @property
    def has_compression_suffix(self) -> bool:
        return self.name.lower().endswith(COMPRESSION_SUFFIXES)

    @cached_property
    def suffix(self) -> str:
        """The last suffix, excluding a compression suffix."""
        name = PurePosixPath(self.name.lower())
        if name.suffix in TAR_SUFFIXES:
            return ".tar"
        return (PurePosixPath(name.stem) if self.has_compression_suffix else name).suffix

    @property
    def key(self) -> tuple[object, ...]:
        """Equal only for files with the same content."""
        return self.version if self.is_spooled else (*self.metadata, self.inode_state)

    @property
    def sequential_archive(self) -> "CorpusFile | None":
        """The archive, if reading this member also reads all that precede it."""
        archive = self.archive
        if archive and (archive.archive_kind == COMPRESSED_TAR or not archive.supports_ranges):
            return archive
        return None

    @property
    def storage_order(self) -> tuple[str, int]:
        return (self.archive or self).path, self.member.offset if self.member else 0

    def shares_stream(self, other: "CorpusFile") -> bool:
        """Whether one task must read both files, to decompress their archive only once."""
        return bool(self.sequential_archive) and self.archive == other.archive

    def create_member_file(self, path: str, member: Member) -> "CorpusFile":
        supports_ranges = self.supports_ranges and self.archive_kind == TAR
        state = self.version, self.inode_state, supports_ranges
        return CorpusFile(path, member.size, *state, archive=self, member=member)

    def open(self, request_bytes: int = REQUEST_BYTES) -> IO[bytes]:
        """To read several members of an archive, use a `FileOpener`."""
        if self.archive:
            opener = FileOpener()
            stream = opener.open_file(self)
            weakref.finalize(stream, opener.close)
            return stream
        storage, _ = find_storage(self.path)
        if not isinstance(storage, ObjectStore):
            return Path(self.path).open("rb")
        reader_type = RangeReader if self.supports_ranges else SequentialReader
        return io.BufferedReader(reader_type(storage, self.path, self.size), request_bytes)

    def compute_checksum(self, start: int, stop: int) -> int:
        """Hash a byte range of a local file. An object's ETag already identifies its content."""
        if self.archive and self.member:
            if self.archive.archive_kind == TAR:
                offset = self.member.offset
                return self.archive.compute_checksum(offset + start, offset + stop)
            is_zip = self.archive.archive_kind == ZIP
            return self.member.crc if is_zip else _compute_archive_checksum(self.archive)
        crc = 0
        if self.inode_state:
            with Path(self.path).open("rb", buffering=0) as file:
                file.seek(start)
                for offset in range(start, stop, _READ_BYTES):
                    crc = google_crc32c.extend(crc, file.read(min(_READ_BYTES, stop - offset)))
        return crc

    def verify(self) -> None:
        """Raise unless this process reads the same file, or a local copy of it."""
        path, (storage, _) = self.path, find_storage(self.path)
        try:
            if isinstance(storage, ObjectStore):
                actual = storage.send_request(lambda fs: _stat_url(fs, path, fs.info(path)), path)
            else:
                actual = _stat_path(Path(path), link=Path(path))
        except OSError:
            raise InputError(f"it cannot read {path}") from None
        is_copy = actual.inode_state[:1] != self.inode_state[:1]
        is_modified = not is_copy and actual.version != self.version
        if is_modified or (actual.size, actual.version[1]) != (self.size, self.version[1]):
            raise InputError(f"it reads different content from {path}")


@lru_cache(maxsize=16)
def _compute_archive_checksum(archive: CorpusFile) -> int:
    return archive.compute_checksum(0, archive.size)


class FileOpener:
    """Keeps the last archive open, so that its members share one decompressor or download."""

    def __init__(self, reserve_memory: ReserveMemory = lambda *_: None) -> None:
        self._reserve_memory = reserve_memory
        self._current: tuple[CorpusFile, IO[bytes], ArchiveReader] | None = None

    def open_file(self, file: CorpusFile, is_prefix_read: bool = False) -> IO[bytes]:
        if file.archive and file.member:
            return self.open_archive(file.archive).open_member(file.member)
        return file.open(_READ_BYTES if is_prefix_read else REQUEST_BYTES)

    def open_archive(self, archive: CorpusFile) -> ArchiveReader:
        if not self._current or self._current[0] != archive:
            self.close()
            # A zip's members are not read in storage order, so a long request would be wasted.
            stream = archive.open(_READ_BYTES if archive.archive_kind == ZIP else REQUEST_BYTES)
            arguments = archive.archive_kind, archive.path, archive.size
            self._current = archive, stream, ArchiveReader(*arguments, stream, self._reserve_memory)
        return self._current[2]

    def close(self) -> None:
        if self._current:
            self._current[1].close()
        self._current = None


@dataclass(frozen=True)
class FilesCheck:
    """A worker check that compares by value, so that it can be removed after tokenising."""

    files: tuple[CorpusFile, ...]

    def __call__(self) -> None:
        for file in self.files:
            file.verify()


@dataclass(frozen=True)
class Corpus:
    sources: tuple[str, ...]
    files: tuple[CorpusFile, ...]
    diagnostics: ReadDiagnostics = field(default_factory=ReadDiagnostics, compare=False)
    tokenizer_hash: str = ""  # The checksum of the user's tokeniser, if there is one.
    revision: str = ""  # Changes `identity` if file content changed but file metadata did not.
    listed_files: tuple[CorpusFile, ...] = field(default=(), compare=False)  # Before selection.

    @property
    def identity(self) -> str:
        files = [file.key if file.is_spooled else file.metadata for file in self.files]
        return compute_fingerprint([*files, *filter(None, (self.tokenizer_hash, self.revision))])

    @property
    def legacy_identity(self) -> str:
        """The identity in tokens version 1, which included the files that are now skipped."""
        return replace(self, files=self.listed_files or self.files).identity

    @property
    def is_spooled(self) -> bool:
        return self.files[0].is_spooled

    @property
    def corpus_id(self) -> str:
        """A fingerprint of `sources`, independent of their content."""
        names = self.sources if self.is_spooled else map(_resolve_source, self.sources)
        return compute_fingerprint(sorted(set(names)))

    @property
    def worker_check(self) -> FilesCheck:
        """Covers an evenly spaced sample of the files, because every worker runs it."""
        sample = self.files[:: -(-len(self.files) // _MAX_VERIFIED_FILES)]
        files = dict.fromkeys(file.archive or file for file in sample if not file.is_spooled)
        return FilesCheck(tuple(files))

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def create_empty_error(self, diagnostics: ReadDiagnostics) -> InputError:
        reasons = [f"The corpus is empty: {', '.join(self.sources) or '[]'} contains no words"]
        if diagnostics.get_count(SKIPPED):
            reasons.append("Every record is invalid. Omit --skip-bad-records to see the cause")
        reasons += diagnostics.format_ignored_files(IGNORED, UNSUPPORTED_FORMAT)
        return InputError(". ".join(reasons) + ".")


def find_corpus(
    sources: Location | Iterable[Location], exclusions: Exclusions | None = None
) -> Corpus:
    """Files are deduplicated and sorted by path, so the order of `sources` has no effect. Their
    content is not inspected, as it is by `select_corpus`."""
    names, diagnostics = tuple(list_paths(sources)), ReadDiagnostics()
    exclusions = exclusions or Exclusions()
    local_paths, remote_files = list[Path](), dict[str, CorpusFile]()
    try:
        for name in names:
            storage, pattern = find_storage(name)
            if isinstance(storage, ObjectStore):
                listing = _list_url(storage, name, exclusions, diagnostics)
                remote_files |= {file.path: file for file in listing}
            else:
                local_paths += _list_pattern(pattern, exclusions, diagnostics)
        links = {path.resolve(): path for path in sorted(local_paths)}
        files = [_stat_path(path, links[path]) for path in sorted(links, key=Path.as_posix)]
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    files += [remote_files[url] for url in sorted(remote_files)]
    corpus = Corpus(names, tuple(filter_files(files, diagnostics)), diagnostics)
    if not corpus.size:
        raise corpus.create_empty_error(diagnostics)
    return corpus


def _stat_path(path: Path, link: Path) -> CorpusFile:
    has_other_suffix = link.suffixes[-2:] != path.suffixes[-2:] and link.suffix
    link_name = link.name if has_other_suffix or MARKER_NAME.fullmatch(link.name) else ""
    with path.open("rb") as file:
        stat = os.fstat(file.fileno())
        head = file.read(_SAMPLE_BYTES)
        file.seek(max(0, stat.st_size - _SAMPLE_BYTES))
        version = stat.st_mtime_ns, zlib.crc32(head + file.read(_SAMPLE_BYTES))
    inode_state = stat.st_ino, stat.st_ctime_ns
    return CorpusFile(str(path), stat.st_size, version, inode_state, link_name=link_name)


def _stat_url(fs: Any, url: str, info: dict[str, Any]) -> CorpusFile:
    if not url.startswith(("http://", "https://")):
        return CorpusFile(url, info["size"], (str(info.get("ETag") or fs.ukey(url)), 0))
    info = info if info.get("size") else fs.info(url)  # An HTML index lists only names.
    with fs.open(url, block_size=0, headers={"Range": "bytes=0-0"}) as stream:
        supports_ranges = stream.r.status == 206
    version, size = info.get("ETag") or info.get("Last-Modified"), info["size"]
    if version is None or size is None:
        # Without a version header, hash the content and read the file in a single task.
        supports_ranges, version, size = False, 0, 0
        with fs.open(url, block_size=0) as stream:
            while buffer := stream.read(REQUEST_BYTES):
                version, size = google_crc32c.extend(version, buffer), size + len(buffer)
    return CorpusFile(url, size, (str(version), 0), supports_ranges=supports_ranges)


def _resolve_source(name: str) -> str:
    storage, path = find_storage(name)
    return str(expand_home(path).resolve()) if isinstance(storage, Disk) else name.rstrip("/")


def filter_files(files: Iterable[CorpusFile], diagnostics: ReadDiagnostics) -> Iterator[CorpusFile]:
    """Omit markers, and reject an empty file of a format that has a header."""
    for file in files:
        if not file.size:
            if file.has_compression_suffix or file.suffix in (".parquet", ".zip", ".tar"):
                raise InputError(f"{file.path} is truncated at 0 bytes. Download it again.")
            diagnostics.add(IGNORED + "empty", file.path)
            yield file  # The fingerprints of stored runs include it.
        elif MARKER_NAME.fullmatch(file.name):
            diagnostics.add(IGNORED + "markers", file.path)
        else:
            yield file


def _list_url(
    store: ObjectStore, url: str, exclusions: Exclusions, diagnostics: ReadDiagnostics
) -> list[CorpusFile]:
    excluded_urls = set[str]()

    def list_files(fs: Any) -> Iterator[tuple[str, CorpusFile | None]]:
        prefix = re.sub(r"[^/]*[*?\[].*", "", fs._strip_protocol(url))
        for match, entry in fs.glob(url, detail=True).items():
            is_file = entry["type"] == "file" and not match.endswith("/")
            for name, info in ({match: entry} if is_file else fs.find(match, detail=True)).items():
                file_url = fs.unstrip_protocol(name)
                parts = PurePosixPath(name.removeprefix(prefix)).parts
                if any(map(is_hidden, parts)) or any(map(MARKER_NAME.fullmatch, parts[:-1])):
                    yield file_url, None
                elif exclusions.matches(name, "" if name == prefix else prefix):
                    excluded_urls.add(file_url)
                    yield file_url, None
                elif not name.endswith("/"):
                    yield file_url, _stat_url(fs, file_url, info)

    try:
        files = store.send_request(lambda fs: dict(list_files(fs)), url)
    except FileNotFoundError:
        files = {}
    if not files:
        raise InputError(f"No file or directory matches {url!r}. Check the URL of the corpus.")
    groups = (name.removesuffix(METADATA_FILE) for name in files if name.endswith(METADATA_FILE))
    runs: tuple[str, ...] = ()
    for group in sorted(groups, key=len):
        if not group.startswith(runs) and Run(group).exists():
            runs += (group,)
            diagnostics.add(RUN_TOPIC, group)
    hidden_urls = [name for name in files if not files[name] and name not in excluded_urls]
    diagnostics.add(EXCLUDED_TOPIC, *sorted(excluded_urls), count=len(excluded_urls))
    diagnostics.add(HIDDEN_TOPIC, *hidden_urls, count=len(hidden_urls))
    return [file for file in files.values() if file and not file.path.startswith(runs)]


def _list_pattern(
    pattern: str, exclusions: Exclusions, diagnostics: ReadDiagnostics
) -> Iterator[Path]:
    path = expand_home(pattern)
    if pattern and path.exists():
        yield from _walk_tree(path, exclusions, diagnostics)
        return
    matches = set(map(Path, glob.glob(str(path), recursive=True) if pattern else []))  # noqa: PTH207
    if not matches:
        raise InputError(f"No file or directory matches {pattern!r}. Check the path of the corpus.")
    parents = {parent for match in matches for parent in match.parents}
    runs = {parent for parent in parents if Run(parent).exists()}
    markers = {p for p in parents - set(path.parents) if MARKER_NAME.fullmatch(p.name)}
    for topic, paths in ((RUN_TOPIC, runs - matches), (HIDDEN_TOPIC, markers - matches)):
        diagnostics.add(topic, *sorted(map(str, paths)), count=len(paths))
    excluded_parents = runs | markers | matches
    root = os.path.abspath(re.sub(r"[^/\\]*[*?\[].*", "", str(path)))  # noqa: PTH100
    for match in sorted(matches):
        if match.name in DESKTOP_FILES:
            diagnostics.add(HIDDEN_TOPIC, str(match))
        elif excluded_parents.isdisjoint(match.parents):
            yield from _walk_tree(match, exclusions, diagnostics, root=root)


def _walk_tree(
    path: Path, exclusions: Exclusions, diagnostics: ReadDiagnostics, *parents: Path, root: str = ""
) -> Iterator[Path]:
    """Ignore hidden files, Lexwalk runs and symlink cycles. `root` is a glob's base directory."""
    if exclusions.matches(os.path.abspath(path), root):  # noqa: PTH100
        diagnostics.add(EXCLUDED_TOPIC, str(path))
    elif not path.is_dir():
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a pipe or device. Save the text to a file first.")
        yield path
    elif Run(path).exists():
        diagnostics.add(RUN_TOPIC, str(path))
    elif MARKER_NAME.fullmatch(path.name):
        diagnostics.add(HIDDEN_TOPIC, str(path))
    elif (resolved := path.resolve()) not in parents:
        for entry in sorted(path.iterdir()):
            if is_hidden(entry.name):
                diagnostics.add(HIDDEN_TOPIC, str(entry))
            else:
                yield from _walk_tree(entry, exclusions, diagnostics, *parents, resolved)
