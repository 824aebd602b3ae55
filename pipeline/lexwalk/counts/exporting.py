"""Writes counts as GloVe's or SciPy's files."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
import scipy.sparse

from lexwalk.counts.external import GLOVE_CELL
from lexwalk.counts.matrix import CountMatrix
from lexwalk.errors import InputError
from lexwalk.store.directory import METADATA_FILE
from lexwalk.store.disk import PARTIAL_SUFFIX, Disk
from lexwalk.store.permissions import create_directory, find_readers, restrict_tree
from lexwalk.store.run import Run
from lexwalk.store.storage import Location, resolve_location
from lexwalk.vectors.atomic_files import replace_atomically


def export_counts(counts: CountMatrix, location: Location, file_format: str, run: Run) -> None:
    """Each file is written atomically, and the vocabulary last. They are as private as `run`."""
    if file_format not in _WRITERS:
        raise InputError(f"--format must be one of {', '.join(_WRITERS)}, not {file_format!r}.")
    if file_format == "glove" and counts.settings.positional:
        raise InputError("GloVe's files cannot store positional contexts. Pass --format npz.")
    (storage, path), (name, write) = resolve_location(location), _WRITERS[file_format]
    is_disk_path = isinstance(storage, Disk) and not Path(path).is_file()
    if not is_disk_path or not all(x.endswith(PARTIAL_SUFFIX) for x in storage.list_children(path)):
        raise InputError(f"{location} must be a new or empty directory on a disk.")
    directory, vocabulary = Path(path), counts.vocabulary
    sources = [Path(run.root.path, METADATA_FILE)] if isinstance(run.root.storage, Disk) else []
    readers = find_readers(sources, directory)
    create_directory(directory, readers)
    with replace_atomically(directory / name, directory / "vocab.txt") as (cell_file, word_file):
        write(counts, cell_file)
        entries = zip(vocabulary.read_words(), vocabulary.read_counts().tolist(), strict=True)
        word_file.writelines(f"{word} {frequency}\n".encode() for word, frequency in entries)
    restrict_tree(directory, readers, directory / "vocab.txt")


def _write_glove(counts: CountMatrix, file: BinaryIO) -> None:
    for band in counts.bands:
        indptr, columns, values = band.read().widen(np.int64)
        records = np.empty(len(values), GLOVE_CELL)
        records["row"] = np.repeat(np.arange(band.start, band.stop) + 1, np.diff(indptr))
        records["column"], records["value"] = columns + 1, values / counts.scale
        file.write(records.data)


def _write_npz(counts: CountMatrix, file: BinaryIO) -> None:
    scipy.sparse.save_npz(file, counts.to_scipy(), compressed=False)


_WRITERS = {"glove": ("cooccurrence.bin", _write_glove), "npz": ("counts.npz", _write_npz)}
