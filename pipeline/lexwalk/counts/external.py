"""Counts from other tools, as slices of (row, column, value) that tasks read one at a time."""

import hashlib
import os
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from lexwalk.corpus.files import Corpus, find_corpus
from lexwalk.errors import InputError
from lexwalk.settings.word_list import WordList, read_word_list
from lexwalk.store.directory import Directory
from lexwalk.store.storage import Location

WordSource = Location | Iterable[str] | Mapping[str, int]
# A record of GloVe's `cooccur`, which numbers words from 1.
GLOVE_CELL = np.dtype([("row", "<i4"), ("column", "<i4"), ("value", "<f8")])


class Cells(NamedTuple):
    rows: NDArray[Any]
    columns: NDArray[Any]
    values: NDArray[np.float64]


CellReader = Callable[[], Cells]


class GloveFile(NamedTuple):
    """The records may be in any order, as after GloVe's `shuffle`."""

    listing: Corpus
    name: str
    identity: str

    def create_readers(self, scratch_directory: Directory, cell_count: int) -> list[CellReader]:
        range_bytes = cell_count * GLOVE_CELL.itemsize
        return [
            partial(self._read_range, start, range_bytes)
            for start in range(0, self.listing.size, range_bytes)
        ]

    def _read_range(self, start: int, byte_count: int) -> Cells:
        with self.listing.files[0].open() as file:
            file.seek(start)
            data = file.read(byte_count)
        if len(data) != min(byte_count, self.listing.size - start):
            raise InputError(f"{self.name} changed while it was being read. Rerun the command.")
        records = np.frombuffer(data, GLOVE_CELL)
        return Cells(records["row"] - 1, records["column"] - 1, records["value"])


class SparseMatrix:
    name = "The matrix"

    def __init__(self, cells: Any, word_count: int) -> None:
        try:
            matrix = self._matrix = scipy.sparse.csr_array(cells)
        except (TypeError, ValueError) as error:
            raise InputError(f"The counts are not a matrix of numbers: {error}") from None
        if matrix.shape != (word_count, word_count) or matrix.dtype.kind not in "buif":
            actual = f"{matrix.shape} of {matrix.dtype}"
            raise InputError(
                f"The matrix must be ({word_count}, {word_count}) of real numbers, not {actual}."
            )
        digest = hashlib.sha256(str(matrix.dtype).encode())
        for array in (matrix.indptr, matrix.indices, matrix.data):
            digest.update(np.ascontiguousarray(array).data)
        self.identity = digest.hexdigest()[:16]

    def create_readers(self, scratch_directory: Directory, cell_count: int) -> list[CellReader]:
        """Writes the cells to `scratch_directory`, so that the scheduler transfers no bulk data."""
        matrix, starts = self._matrix, range(0, self._matrix.nnz, cell_count)
        for start in starts:
            indices = np.arange(start, min(start + cell_count, matrix.nnz))
            rows = (np.searchsorted(matrix.indptr, indices, "right") - 1).astype(np.int32)
            columns, values = matrix.indices[indices].astype(np.int32), matrix.data[indices]
            (scratch_directory / start).write(
                rows=rows, columns=columns, values=values.astype(np.float64)
            )
        return [partial(_read_stored_cells, scratch_directory / start) for start in starts]


def open_external_counts(cells: Any, word_count: int) -> GloveFile | SparseMatrix:
    if not isinstance(cells, str | os.PathLike):
        return SparseMatrix(cells, word_count)
    if len((listing := find_corpus(cells)).files) > 1:
        raise InputError(f"{cells} is {len(listing.files)} files. Pass one file with all cells.")
    if not os.fspath(cells).lower().endswith(".npz"):
        if listing.size % GLOVE_CELL.itemsize:
            hint = "Pass the uncompressed output of `cooccur` or `shuffle`, or a SciPy .npz file."
            raise InputError(f"{cells} is not a complete file of GloVe's 16-byte records. {hint}")
        return GloveFile(listing, listing.sources[0], listing.identity)
    try:
        with listing.files[0].open() as file:
            matrix = scipy.sparse.load_npz(file)
    except (BadZipFile, EOFError, KeyError, TypeError, ValueError, zlib.error):
        raise InputError(f"{cells} is not a valid file from scipy.sparse.save_npz.") from None
    return SparseMatrix(matrix, word_count)


def load_word_list(words: WordSource) -> WordList:
    if isinstance(words, str | os.PathLike):
        word_list = read_word_list(words)
    else:
        counts = list(words.values()) if isinstance(words, Mapping) else None
        if counts and not all(isinstance(count, Integral) and int(count) >= 0 for count in counts):
            raise InputError("The words' frequencies must be non-negative integers.")
        word_list = WordList(list(words), counts and list(map(int, counts)))
    for word, count in Counter(word_list.words).items():
        if not isinstance(word, str) or not re.fullmatch(r"[^ \t\r\n\0\ud800-\udfff]+", word):
            raise InputError(f"{word!r} is not a valid word. Pass a str with _ for spaces.")
        if count > 1:
            raise InputError(f"The vocabulary has {word!r} {count} times. Words must be unique.")
    return word_list


def _read_stored_cells(directory: Directory) -> Cells:
    return Cells(*map(directory.read, Cells._fields))
