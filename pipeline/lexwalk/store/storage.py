"""Resolves a path or URL to its storage backend. Both backends have the same interface."""

import os
import re
from pathlib import PurePath, PurePosixPath

from lexwalk.errors import InputError
from lexwalk.settings.paths import expand_home
from lexwalk.store.disk import Disk
from lexwalk.store.objects import ObjectStore

Location = str | os.PathLike[str]
Storage = Disk | ObjectStore


def find_storage(location: Location) -> tuple[Storage, str]:
    """The storage of a path or URL, and the location without its protocol."""
    text = os.fspath(location)
    if not (match := re.match(r"([a-zA-Z][\w+.:-]+)://(.*)", text, re.DOTALL)):
        return Disk(), text
    protocol, path = match[1].lower(), match[2]
    if protocol in ("file", "local"):
        return Disk(), path
    # The message omits the URL, which may contain a secret.
    if re.search(r"^[^/]*@|^[^/]*:(?!\d+/).*@|\?.*=", path):
        cause = f"A {protocol}:// URL has credentials or a query, which would be stored and logged"
        hint = "Remove them, and set credentials in the environment or in fsspec's configuration."
        raise InputError(f"{cause}. {hint}")
    return ObjectStore(protocol), path


def resolve_location(location: Location) -> tuple[Storage, PurePath]:
    """Paths become absolute, since a worker may have another working directory."""
    storage, path = find_storage(location)
    if isinstance(storage, Disk):
        return storage, expand_home(path).resolve()
    if not path.strip("/") or re.search(r"[*?\[]", path):
        raise InputError(f"{location} must name a bucket or a prefix in one, without * ? or [.")
    return storage, PurePosixPath(storage.fs._strip_protocol(f"{storage.protocol}://{path}"))
