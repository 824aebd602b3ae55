"""An in-memory object store that counts its requests and the bytes that they transfer."""

import threading

from fsspec import AbstractFileSystem

from lexwalk.graph.cost import DiskUsage


class CountingFileSystem(AbstractFileSystem):
    """fsspec caches the instance, so the state is on the class. `reset` clears it."""

    protocol = "counting"
    _lock = threading.Lock()

    @classmethod
    def reset(cls):
        cls.objects, cls.traffic = {}, DiskUsage()

    @classmethod
    def _record_request(cls, path, byte_count=0):
        # Lease requests depend on the elapsed time, not on the work.
        if "/claims" not in path:
            with cls._lock:
                cls.traffic += DiskUsage(byte_count, 1)

    def _list_objects(self, path):
        self._record_request(path)
        return {k: v for k, v in self.objects.copy().items() if k.startswith(f"{path}/")}

    def cat_file(self, path, **_):
        data = self.objects.get(path)
        self._record_request(path, len(data or b""))
        if data is None:
            raise FileNotFoundError(path)
        return data

    def pipe_file(self, path, value, **_):
        self._record_request(path, len(value))
        self.objects[path] = value

    def info(self, path, **_):
        self._record_request(path)
        return {"type": "file" if path in self.objects else "directory"}

    def ls(self, path, **_):
        names = {key[len(path) + 1 :].partition("/")[0] for key in self._list_objects(path)}
        return [f"{path}/{name}" for name in names]

    def find(self, path, **_):
        return {key: {"size": len(data)} for key, data in self._list_objects(path).items()}

    def rm(self, paths, **_):
        self._record_request(paths[0])
        for path in paths:
            self.objects.pop(path, None)
