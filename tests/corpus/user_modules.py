"""Temporary modules that simulate user code."""

import importlib
import sys

from lexwalk.settings import dependencies, user_code


class UserModules:
    def __init__(self, directory, monkeypatch):
        self._directory, self._names = directory, set()
        monkeypatch.syspath_prepend(directory)
        monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.simulate_restart()

    def write_module(self, name, source):
        (path := self._directory / f"{name}.py").write_bytes(source.encode())
        self._names.add(name)
        self.simulate_restart()
        return path

    def simulate_restart(self):
        dependencies._initial_checksums.clear()
        user_code._latest_checksums.clear()
        importlib.invalidate_caches()
        for name in self._names:
            sys.modules.pop(name, None)
