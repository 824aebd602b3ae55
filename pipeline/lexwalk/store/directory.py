"""A Zarr group of single-chunk arrays, written atomically and verified on every read.

Stages transfer thousands of blocks per second from threads. A call into the Zarr library takes
milliseconds under the GIL and copies the block twice, so this module encodes the format
directly. The tests open every array with the library.
"""

import io
import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import PurePath
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import DTypeLike, NDArray

from lexwalk.errors import DamagedStoreError
from lexwalk.store.disk import PARTIAL_SUFFIX, Buffers, Disk
from lexwalk.store.fence import Fence
from lexwalk.store.storage import Storage

Manifest = dict[str, Any]  # The JSON attributes of a completed directory.

METADATA_FILE = "zarr.json"
_DELETE_BATCH_SIZE = 500
_CACHE_LINE_BYTES = 64
_DECODE_ERRORS = (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError)


@dataclass(frozen=True)
class Directory:
    """A directory is complete once it has a manifest, which is the Zarr group's metadata."""

    path: PurePath
    storage: Storage = field(default_factory=Disk)
    fence: Fence | None = field(default=None, compare=False)
    # Whether writes call fsync. If False, a power loss may corrupt files, which are then rebuilt.
    durable: bool = field(default=False, compare=False)

    def __truediv__(self, name: str | int) -> "Directory":
        return Directory(self.path / str(name), self.storage, self.fence, self.durable)

    def __str__(self) -> str:
        return self.storage.format_location(self.path)

    def write(self, **arrays: NDArray[Any]) -> None:
        files: dict[str, Buffers] = {}
        for name, array in arrays.items():
            data = np.ascontiguousarray(array)
            if data.size:
                files[_get_chunk_key(name, data)] = data.data, compute_checksum(data)
            files[f"{name}/{METADATA_FILE}"] = [_encode_array_metadata(data)]
        self.storage.map(lambda name: self.write_file(name, *files[name]), files)

    def read(self, name: str, dtype: DTypeLike | None = None) -> NDArray[Any]:
        metadata_json = self.read_file(f"{name}/{METADATA_FILE}")
        try:
            metadata = json.loads(metadata_json)
            data = _allocate_aligned(metadata["shape"], np.dtype(metadata["data_type"]))
        except (ValueError, KeyError, TypeError):
            raise DamagedStoreError(str(self / name / METADATA_FILE), "is damaged") from None
        if data.size:
            chunk = _get_chunk_key(name, data)
            with self._open(chunk) as file:
                size, checksum = file.readinto(data.data), file.read()
            if size != data.nbytes or checksum != compute_checksum(data):
                raise DamagedStoreError(str(self / chunk), "fails its checksum")
        return data if dtype is None else data.astype(dtype, copy=False)

    def write_file(self, name: str, *buffers: bytes | memoryview) -> None:
        self.storage.write(self.path / name, buffers, self._check_lease, self.durable)

    def remove_file(self, name: str) -> None:
        if self.storage.is_file(self.path / name):
            self._delete_files([self.path / name])

    def read_file(self, name: str) -> bytes:
        with self._open(name) as file:
            return file.read()

    def write_manifest(self, manifest: Manifest) -> Manifest:
        self.write_file(METADATA_FILE, _encode_group_metadata(manifest))
        return manifest

    def write_if_absent(self, **arrays: NDArray[Any]) -> "Directory":
        """Stores arrays for a job's tasks to read, unless an earlier command stored them."""
        # Eigenvectors may differ between CPUs, and a job's blocks must be consistent.
        if self.read_manifest() is None:
            self.write(**arrays)
            self.write_manifest({})
        return self

    def create_manifest(self, manifest: Manifest) -> None:
        """Raises FileExistsError if a manifest exists."""
        self.storage.create(self.path / METADATA_FILE, _encode_group_metadata(manifest))

    def delete_manifest(self) -> None:
        self._delete_files([self.path / METADATA_FILE])

    def read_manifest(self) -> Manifest | None:
        """None if the manifest is missing or corrupt."""
        try:
            manifest = json.loads(self.read_file(METADATA_FILE))["attributes"]
        except (DamagedStoreError, NotADirectoryError, *_DECODE_ERRORS):
            return None
        return manifest if isinstance(manifest, dict) else None

    def list_children(self) -> list[str]:
        return sorted(self.storage.list_children(self.path))

    def read_child_manifests(self, predicate: Callable[[str], bool] = bool) -> dict[str, Manifest]:
        names = [n for n in self.list_children() if n != METADATA_FILE and predicate(n)]
        manifests = self.storage.map(lambda name: (self / name).read_manifest(), names)
        return {name: m for name, m in zip(names, manifests, strict=True) if m is not None}

    def get_usage(self) -> tuple[int, int]:
        """The total size in bytes, and the file count."""
        sizes = self.storage.get_sizes(self.path)
        return sum(sizes.values()), len(sizes)

    def get_free_bytes(self) -> int | None:
        """None if the storage reports no limit."""
        return self.storage.get_free_bytes(self.path)

    def remove(self) -> None:
        """Deletes manifests before data, in top-down order, so that no manifest lacks its data."""

        def get_sort_key(path: PurePath) -> float:
            return len(path.parts) if path.name == METADATA_FILE else math.inf

        paths = sorted(self.storage.list_files(self.path), key=get_sort_key)
        for _, batch in groupby(paths, get_sort_key):
            self._delete_files(list(batch))  # An object store deletes a batch in any order.
        self.storage.delete_empty_directories(self.path)

    def remove_partial_files(self) -> None:
        files = self.storage.list_files(self.path)
        self._delete_files([path for path in files if path.suffix == PARTIAL_SUFFIX])

    def _open(self, name: str) -> io.BufferedIOBase:
        try:
            return self.storage.open(self.path / name)
        except FileNotFoundError:
            raise DamagedStoreError(str(self / name), "is missing") from None

    def _delete_files(self, paths: list[PurePath]) -> None:
        for start in range(0, len(paths), _DELETE_BATCH_SIZE):
            self.storage.delete(paths[start : start + _DELETE_BATCH_SIZE], self._check_lease)

    def _check_lease(self) -> None:
        if self.fence:
            self.fence.check_lease()


def _encode_group_metadata(manifest: Manifest) -> bytes:
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": manifest}).encode()


def _allocate_aligned(shape: list[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Kernels are faster on rows that start on cache lines."""
    size = math.prod(shape) * dtype.itemsize
    buffer = np.empty(size + _CACHE_LINE_BYTES, np.uint8)
    offset = -buffer.ctypes.data % _CACHE_LINE_BYTES
    return buffer[offset : offset + size].view(dtype).reshape(shape)


def _get_chunk_key(name: str, data: NDArray[Any]) -> str:
    return f"{name}/c" + ".0" * data.ndim


def _encode_array_metadata(data: NDArray[Any]) -> bytes:
    chunk_shape = [max(1, length) for length in data.shape]
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": data.shape,
        "data_type": data.dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": 0,
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}],
    }
    return json.dumps(metadata).encode()


def compute_checksum(data: NDArray[Any]) -> bytes:
    return google_crc32c.value(data.reshape(-1).view(np.uint8)).to_bytes(4, "little")
