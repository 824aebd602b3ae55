"""Finds compressed and archived copies of other files in a corpus."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import closing, suppress
from pathlib import PurePosixPath

from lexwalk.corpus.archives import READ_ERRORS
from lexwalk.corpus.files import CorpusFile, FileOpener
from lexwalk.store.compression import read_decompressed

_HEAD_BYTES, _READ_BYTES = 2**12, 2**18


def find_copies(files: list[CorpusFile]) -> dict[CorpusFile, CorpusFile]:
    """Map each copy to its original, which has the same content in another container. Archive
    members and remote files are slow to open, so they must also have the same stem."""
    copies = _compare_files({file: _get_stem(file) for file in files if file.size})
    local_files = [f for f in files if f.size and f.inode_state and not (f.archive or f in copies)]
    if not all(file.has_compression_suffix for file in local_files):
        pairs = _compare_files(dict.fromkeys(local_files)).items()
        copies |= {copy: file for copy, file in pairs if not file.has_compression_suffix}
    return copies


def _compare_files(keys: Mapping[CorpusFile, Hashable]) -> dict[CorpusFile, CorpusFile]:
    """Map each copy to its original, among the files with equal values in `keys`."""
    for is_head_only in (True, False):
        candidates = [file for group in _group_candidates(keys) for file in group]
        candidates.sort(key=lambda file: file.storage_order)
        with closing(FileOpener()) as opener:
            keys = {f: (keys[f], _compute_digest(opener, f, is_head_only)) for f in candidates}
    copies = dict[CorpusFile, CorpusFile]()
    for group in _group_candidates(keys):
        original = min(group, key=_get_container)
        copies |= {f: original for f in group if _get_container(f) != _get_container(original)}
    return copies


def _get_stem(file: CorpusFile) -> str:
    name = PurePosixPath(file.name)
    return (PurePosixPath(name.stem) if file.has_compression_suffix else name).stem


def _get_container(file: CorpusFile) -> tuple[str, str]:
    """The archive and the compression suffix. A plain file sorts first."""
    suffix = PurePosixPath(file.name).suffix if file.has_compression_suffix else ""
    return file.archive.path if file.archive else "", suffix


def _group_candidates(keys: Mapping[CorpusFile, Hashable]) -> Iterator[list[CorpusFile]]:
    groups = defaultdict(list)
    for file, key in keys.items():
        groups[key].append(file)
    return (g for g in groups.values() if len(g) > 1 and len(set(map(_get_container, g))) > 1)


def _compute_digest(opener: FileOpener, file: CorpusFile, is_head_only: bool) -> str:
    """The SHA-256 of the decompressed content, or the unique `file.path` after a read error."""
    digest = hashlib.sha256()
    with suppress(*READ_ERRORS), opener.open_file(file) as stream:
        for buffer in read_decompressed(stream, _HEAD_BYTES if is_head_only else _READ_BYTES):
            digest.update(buffer)
            if is_head_only:
                break
        return digest.hexdigest()
    return file.path
