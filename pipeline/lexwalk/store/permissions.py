"""POSIX modes that make a directory no more readable than the files that it is derived from.

A mask has the meaning of a umask: it is the permission bits to clear.
"""

import logging
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath

from lexwalk.errors import InputError

_GROUP_MASK, _OWNER_MASK = stat.S_IRWXO, stat.S_IRWXG | stat.S_IRWXO
_HAS_MODES = os.name == "posix"


@dataclass(frozen=True)
class Readers:
    """The users, besides the owner, who may read data that is derived from some sources."""

    is_everyone: bool = True
    group_id: int | None = None  # If not everyone, the only group that may read.

    def __and__(self, other: "Readers") -> "Readers":
        if self.is_everyone or self == other:
            return other
        return self if other.is_everyone else OWNER

    def get_mask(self, directory: Path) -> int:
        if self.is_everyone or not _HAS_MODES:
            return 0
        is_same_group = self.group_id == _get_group_id(directory) and not _has_acl(directory)
        return _GROUP_MASK if is_same_group else _OWNER_MASK


EVERYONE, OWNER = Readers(), Readers(is_everyone=False)


def find_readers(files: Iterable[Path], output_directory: PurePath) -> Readers:
    """The users who can open all `files`. All paths must be resolved.

    A common ancestor of a file and `output_directory` restricts both, so it is ignored.
    """
    readers, visited_paths = EVERYONE, set[PurePath](output_directory.parents)
    for file in files if _HAS_MODES else ():
        for path in (file, *file.parents):
            if path in visited_paths:
                break
            visited_paths.add(path)
            with suppress(OSError):  # An archive's member has the mode of its parent.
                readers &= _get_readers(path)
    return readers


def read_mask(file: PurePath | None) -> int:
    """The mask that denies access to the user classes that cannot read `file`, if it exists."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if file and _HAS_MODES:
            mode = os.stat(file).st_mode  # noqa: PTH116
            group_mask = 0 if mode & stat.S_IRGRP else stat.S_IRWXG
            return group_mask | (0 if mode & stat.S_IROTH else stat.S_IRWXO)
    return 0


def create_directory(directory: Path, readers: Readers) -> None:
    """Creates or restricts `directory`, but not its content."""
    directory.mkdir(0o777 & ~readers.get_mask(directory), parents=True, exist_ok=True)
    _restrict_root(directory, readers.get_mask(directory))


def restrict_tree(directory: Path, readers: Readers, sentinel: Path) -> bool:
    """Returns whether any mode had to change. The file `sentinel` is restricted last, so that an
    interrupted call is repeated, and a completed one is not."""
    mask = readers.get_mask(directory)
    if not (directory.stat().st_mode | sentinel.stat().st_mode) & mask:
        return False
    if not _restrict_root(directory, mask):
        return False
    for parent, directories, files in os.walk(directory):
        for path in map(Path(parent).joinpath, directories + files):
            # `directory` also protects a file whose owner is another user.
            with suppress(FileNotFoundError, PermissionError):
                if path != sentinel:
                    _clear_bits(path, mask)
    with suppress(PermissionError):
        _clear_bits(sentinel, mask)
    return True


def _restrict_root(directory: Path, mask: int) -> bool:
    """Returns False if the file system does not store modes."""
    try:
        _clear_bits(directory, mask)
    except OSError as error:
        if directory.stat().st_uid != os.geteuid():
            cause = f"{directory} is more readable than its input, and chmod failed"
            hint = "Pass a directory that you own, or make the input equally readable."
            raise InputError(f"{cause}: {error.strerror}. {hint}") from None
    if directory.stat().st_mode & mask:
        message = "%s is more readable than its input, because its file system rejects chmod."
        logging.getLogger("lexwalk").warning(message, directory)
        return False
    return True


def _clear_bits(path: Path, mask: int) -> None:
    mode = path.lstat().st_mode
    if mode & mask and not stat.S_ISLNK(mode):
        path.chmod(stat.S_IMODE(mode) & ~mask)


def _get_readers(path: Path) -> Readers:
    status = path.stat()
    other_bit = stat.S_IXOTH if stat.S_ISDIR(status.st_mode) else stat.S_IROTH
    if not status.st_mode & other_bit << 3:
        return OWNER
    if status.st_mode & other_bit:
        return EVERYONE
    return OWNER if _has_acl(path) else Readers(False, status.st_gid)


def _has_acl(path: Path) -> bool:
    """With an ACL, the group bits are its mask instead of the group's permissions."""
    with suppress(OSError, AttributeError):  # Only Linux has `listxattr`.
        return "system.posix_acl_access" in os.listxattr(path)
    return False


def _get_group_id(directory: Path) -> int:
    """The group that `directory` has, or will have when it is created."""
    ancestor = next(filter(Path.exists, (directory, *directory.parents)))
    status = ancestor.stat()
    return status.st_gid if ancestor == directory or status.st_mode & stat.S_ISGID else os.getegid()
