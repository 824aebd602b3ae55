"""Published vectors: two standard Zarr arrays, `words` and `vectors`, for any Zarr reader.

Subwords add `ngrams` and `ngram_vectors`. Zarr encodes the words and the matrices' metadata in
memory, and `Directory` writes the files. They are decoded here, since importing Zarr takes longer
than a query.
"""

import json
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lexwalk.errors import DamagedStoreError, LexwalkError
from lexwalk.store.directory import METADATA_FILE, Directory, Manifest, compute_checksum

CHUNK_ROWS = 4096
FileBuffers = dict[str, Any]


class _MatrixFormat(NamedTuple):
    name: str
    dtype: str
    checksums_attribute: str


_VECTORS = _MatrixFormat("vectors", "<f4", "checksums")
_NGRAM_VECTORS = _MatrixFormat("ngram_vectors", "<f2", "ngram_checksums")


def create_stored_vectors(directory: Directory, words: list[str], dim: int) -> None:
    array, files = _create_array(shape=len(words), chunks=(len(words),), dtype=str, fill_value="")
    array[:] = np.array(words, object)
    _write_files(directory / "words", files)
    _write_files(directory / _VECTORS.name, _encode_metadata(_VECTORS, len(words), dim))


def create_stored_ngrams(directory: Directory, hashes: NDArray[np.uint64], dim: int) -> None:
    directory.write(ngrams=hashes)
    files = _encode_metadata(_NGRAM_VECTORS, len(hashes), dim)
    _write_files(directory / _NGRAM_VECTORS.name, files)


def _write_chunk(
    matrix: _MatrixFormat, directory: Directory, start: int, rows: NDArray[np.float32]
) -> int:
    """Writes one complete chunk, so that no two tasks write one file. Returns its checksum."""
    # Padded as Zarr does. The library would convert and copy the chunk under the GIL.
    chunk = np.full((CHUNK_ROWS, rows.shape[1]), np.nan, matrix.dtype)
    chunk[: len(rows)] = rows
    checksum = compute_checksum(chunk)
    directory.write_file(f"{matrix.name}/c/{start // CHUNK_ROWS}/0", chunk.data, checksum)
    return int.from_bytes(checksum, "little")


write_vector_chunk = partial(_write_chunk, _VECTORS)
write_ngram_chunk = partial(_write_chunk, _NGRAM_VECTORS)


class StoredMatrix:
    """A matrix of a vectors stage, read one chunk at a time."""

    def __init__(
        self, directory: Directory, manifest: Manifest | None, matrix: _MatrixFormat, row_count: int
    ) -> None:
        self._directory, self._manifest, self._format = directory, manifest, matrix
        self.row_count = row_count
        self.dim, self.chunk_rows = _read_shape(directory / matrix.name, row_count)
        self.chunk_count = -(-row_count // self.chunk_rows)
        self._checksums = (manifest or {}).get(matrix.checksums_attribute, [None])
        # Whether a chunk that is read later can be distinguished from another model's.
        self.has_checksums = None not in self._checksums

    def read_chunk(self, index: int) -> NDArray[Any]:
        name, dtype = f"{self._format.name}/c/{index}/0", np.dtype(self._format.dtype)
        path = str(self._directory / name)
        try:
            data, checksum = _read_verified_file(self._directory, name)
            if len(data) != dtype.itemsize * self.chunk_rows * self.dim:
                raise DamagedStoreError(path, "does not have its stated shape")
            if self.has_checksums and checksum != self._checksums[index]:
                raise DamagedStoreError(path, "is not this model's chunk")
        except DamagedStoreError:
            if self._directory.read_manifest() != self._manifest:
                cause = f"The model in {self._directory} was replaced or deleted after loading"
                hint = "To retain a model in memory, access its `.array` first."
                raise LexwalkError(f"{cause}. Load it again. {hint}") from None
            raise
        rows = data.view(dtype).reshape(self.chunk_rows, self.dim)
        return rows[: self.row_count - index * self.chunk_rows]


class StoredNgrams(NamedTuple):
    hashes: NDArray[np.uint64]
    matrix: StoredMatrix
    scale: float  # Multiplies the rows, whose float16 values could not represent every model.


class StoredVectors(StoredMatrix):
    """A model's words and their vectors."""

    def __init__(self, directory: Directory) -> None:
        manifest = directory.read_manifest()
        self.words = _read_words(directory / "words")
        super().__init__(directory, manifest, _VECTORS, len(self.words))

    def open_ngrams(self) -> StoredNgrams | None:
        """None if the model has no subwords."""
        if not (scale := (self._manifest or {}).get("ngram_scale")):
            return None
        hashes = self._directory.read("ngrams")
        matrix = StoredMatrix(self._directory, self._manifest, _NGRAM_VECTORS, len(hashes))
        return StoredNgrams(hashes, matrix, scale)


def is_intact(directory: Directory) -> bool:
    """Verifies every chunk, with one in memory at a time."""
    try:
        vectors = StoredVectors(directory)
        ngrams = vectors.open_ngrams()
        for matrix in (vectors, ngrams.matrix) if ngrams else (vectors,):
            for index in range(matrix.chunk_count):
                matrix.read_chunk(index)
    except DamagedStoreError:
        return False
    return directory.read_manifest() is not None


def _read_verified_file(directory: Directory, name: str) -> tuple[NDArray[np.uint8], int]:
    buffer = np.frombuffer(directory.read_file(name), np.uint8)
    data, checksum = buffer[:-4], buffer[-4:].tobytes()
    if checksum != compute_checksum(data):
        raise DamagedStoreError(str(directory / name), "fails its checksum")
    return data, int.from_bytes(checksum, "little")


def _read_words(directory: Directory) -> list[str]:
    """Zarr's vlen-utf8 is the number of strings, then each one's length and bytes."""
    data = _read_verified_file(directory, "c/0")[0].tobytes()
    words, end = [], 4
    while end < len(data):
        start = end + 4
        end = start + int.from_bytes(data[end:start], "little")
        words.append(data[start:end].decode())
    _read_shape(directory, len(words))
    return words


def _read_shape(directory: Directory, size: int) -> tuple[int, int]:
    """The length of an array's last axis, and the row count of a chunk."""
    with suppress(ValueError, LookupError, TypeError):
        metadata = json.loads(directory.read_file(METADATA_FILE))
        shape, rows = metadata["shape"], metadata["chunk_grid"]["configuration"]["chunk_shape"][0]
        if (
            shape[0] == size
            and rows > 0
            and metadata["data_type"] in ("float32", "float16", "string")
        ):
            return shape[-1], rows
    raise DamagedStoreError(str(directory / METADATA_FILE), "is damaged")


def _encode_metadata(matrix: _MatrixFormat, size: int, dim: int) -> FileBuffers:
    # Other readers get NaN for a missing chunk, and no published vector contains NaN.
    shapes = {"shape": (size, dim), "chunks": (CHUNK_ROWS, dim)}
    return _create_array(**shapes, dtype=matrix.dtype, fill_value=np.nan)[1]


def _create_array(**options: Any) -> tuple[Any, FileBuffers]:
    """An empty in-memory Zarr array, and the dict that stores its files."""
    from zarr import codecs, create_array, storage

    files: FileBuffers = {}
    store = storage.MemoryStore(files)
    return create_array(store, compressors=codecs.Crc32cCodec(), **options), files


def _write_files(directory: Directory, files: FileBuffers) -> None:
    for name, buffer in files.items():
        directory.write_file(name, buffer.to_bytes())
