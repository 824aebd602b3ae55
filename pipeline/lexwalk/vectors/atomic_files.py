"""Atomically replace one file, or a pair of files."""

import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from lexwalk.store.disk import PARTIAL_SUFFIX


@contextmanager
def replace_atomically(*targets: Path) -> Iterator[Sequence[BinaryIO]]:
    """Yield streams whose content replaces `targets` if the block exits without an exception."""
    temp_files = {target: _get_temp_path(target) for target in targets}
    try:
        with ExitStack() as stack:
            streams = [stack.enter_context(temp_files[target].open("xb")) for target in targets]
            for target in filter(Path.exists, targets):
                shutil.copymode(target, temp_files[target])
            yield streams
            for stream in streams:
                stream.flush()
                os.fsync(stream.fileno())
        if len(targets) == 1:
            temp_files[targets[0]].replace(targets[0])
        else:
            _replace_pair(temp_files)
    finally:
        for temp_file in temp_files.values():
            temp_file.unlink(missing_ok=True)


def _replace_pair(temp_files: dict[Path, Path]) -> None:
    """Rename both targets to backups first, so that SIGKILL cannot leave mismatched files."""
    backups = {target: _get_temp_path(target) for target in temp_files if target.exists()}
    try:
        for target, backup in backups.items():
            target.replace(backup)
        for target, temp_file in temp_files.items():
            temp_file.replace(target)
    except BaseException:
        for target, temp_file in temp_files.items():
            if not temp_file.exists():
                target.unlink()
        for target, backup in backups.items():
            if backup.exists():
                backup.replace(target)
        raise
    for backup in backups.values():
        backup.unlink()


def _get_temp_path(target: Path) -> Path:
    return target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex[:12]}{PARTIAL_SUFFIX}")
