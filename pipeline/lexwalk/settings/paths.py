"""Normalisation of user-supplied paths."""

import os
from collections.abc import Iterable
from pathlib import Path

_PathLike = str | os.PathLike[str]


def expand_home(path: _PathLike) -> Path:
    """Unlike `Path.expanduser`, this does not raise for a name such as Office's ~$draft.docx."""
    return Path(os.path.expanduser(Path(path)))  # noqa: PTH111


def list_paths(paths: _PathLike | Iterable[_PathLike]) -> list[str]:
    """Treat a single path or URL as a list of one."""
    return [os.fspath(p) for p in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
