"""The root of a run's directory: its format version, its stages and their names."""

import hashlib
import json
import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from lexwalk.errors import InputError
from lexwalk.store.directory import METADATA_FILE, Directory, Manifest
from lexwalk.store.disk import PARTIAL_SUFFIX, Disk
from lexwalk.store.fence import Fence
from lexwalk.store.permissions import EVERYONE, Readers, create_directory, read_mask, restrict_tree
from lexwalk.store.storage import Location, resolve_location

FORMAT_VERSION = 1
_VERSION_KEY = "lexwalk_format"
TEXTS_DIRECTORY = "texts"  # In a tokens stage: a Python iterable's text, for remote workers.
DESKTOP_FILES = {".DS_Store", "Thumbs.db", "desktop.ini"}


def compute_fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


class Run:
    def __init__(self, location: Location) -> None:
        storage, path = resolve_location(location)
        if isinstance(storage, Disk):
            storage = replace(storage, mode_reference=path / METADATA_FILE)
        self.location = location
        self.fence = Fence(storage, path / "claims")
        self.root = Directory(path, storage, self.fence)
        self.claims = Directory(path / "claims", storage)
        self.stages = self.root / "stages"
        self._durable_root = replace(self.root, durable=True)
        self.models = self._durable_root / "models"
        self.counts = self._durable_root / "counts"
        self.corpora = self._durable_root / "corpora"

    def exists(self) -> bool:
        """Raises for a run whose format this release must not modify."""
        try:
            manifest = self.root.read_manifest() or {}
        except PermissionError as error:
            raise InputError(f"Cannot read {self.location}: {error.strerror}.") from None
        if _VERSION_KEY not in manifest:
            return False
        version = manifest[_VERSION_KEY]
        if type(version) is not int or version < 1:
            raise self._create_format_error(f"has the invalid format version {json.dumps(version)}")
        if version > FORMAT_VERSION:
            hint = f"this Lexwalk reads up to {FORMAT_VERSION}. Upgrade Lexwalk."
            raise InputError(f"{self.location} has format {version}, and {hint}")
        return True

    def require_existing(self) -> "Run":
        if not self.exists():
            self._reject_unversioned_run()
            raise InputError(f"{self.location} is not a Lexwalk run. Pass a run directory.")
        return self

    def validate_output_directory(self) -> None:
        if self.exists():
            return
        hint = "Pass a new or empty directory to -o."
        if self.root.storage.is_file(self.root.path):
            raise InputError(f"{self.location} is a file. {hint}")
        self._reject_unversioned_run()
        for name in self.root.list_children():
            if name not in DESKTOP_FILES and not name.endswith(PARTIAL_SUFFIX):
                reason = f"contains files that are not a Lexwalk run, such as {name}"
                raise InputError(f"{self.location} {reason}. {hint}")

    def create(self, readers: Readers = EVERYONE) -> None:
        """`readers` applies only to a new run."""
        try:
            if not self.exists():
                if self._needs_restriction(readers):
                    create_directory(Path(self.root.path), readers)
                self._durable_root.write_manifest({_VERSION_KEY: FORMAT_VERSION})
                self.restrict_access(readers)
            for group in (self.stages, self.models, self.counts, self.corpora, self.claims):
                if group.read_manifest() is None:
                    group.write_manifest({})
        except OSError as error:
            reason = error.strerror or error
            raise InputError(f"Cannot write to {self.location}: {reason}.") from None

    def is_private(self) -> bool:
        """Whether the modes of a run on a disk deny any user read access."""
        storage = self.root.storage
        return isinstance(storage, Disk) and bool(read_mask(storage.mode_reference))

    def restrict_access(self, readers: Readers) -> bool:
        """Removes other users' permissions, also from future files. Returns whether it did."""
        path = Path(self.root.path)
        return self._needs_restriction(readers) and restrict_tree(
            path, readers, path / METADATA_FILE
        )

    def remove_texts(self, retry_enabled: bool = True) -> None:
        """Deletes the text that an interrupted command uploaded. The caller holds the lease."""
        storage = replace(self.root.storage, retry_enabled=retry_enabled)
        stages = replace(self.stages, storage=storage, fence=replace(self.fence, storage=storage))
        for name in stages.list_children():
            if name.startswith("tokens-"):
                (stages / name / TEXTS_DIRECTORY).remove()

    def get_stage_directory(self, name: str) -> Directory:
        # New vectors must be durable, since the vectors that they replace are deleted.
        return replace(self.stages / name, durable=name.startswith("vectors-"))

    def read_stage_manifests(self, *kinds: str) -> dict[str, Manifest]:
        """The manifests of the finished stages of these kinds, by stage name."""
        return self.stages.read_child_manifests(lambda name: name.rpartition("-")[0] in kinds)

    @cached_property
    def initial_stages(self) -> dict[str, Manifest]:
        """Partial manifests of the tokens, counts and vectors that existed at first use."""
        manifests = self.read_stage_manifests("tokens", "counts", "vectors").items()
        keys = {"kind", "inputs", "parents"}  # Releases up to 0.2.0 stored no `parents`.
        return {name: {k: m[k] for k in keys & m.keys()} for name, m in manifests}

    def invalidate_path(self, damaged_path: str) -> None:
        """Deletes the manifests of `damaged_path`'s ancestors, so that its block is rebuilt."""
        subpath = PurePosixPath(damaged_path.removeprefix(str(self.stages))[1:].replace("\\", "/"))
        for parent in subpath.parents[:-1]:
            (self.stages / str(parent)).delete_manifest()

    def _needs_restriction(self, readers: Readers) -> bool:
        return not readers.is_everyone and isinstance(self.root.storage, Disk)

    def _reject_unversioned_run(self) -> None:
        has_groups = None not in (self.stages.read_manifest(), self.models.read_manifest())
        if has_groups and not self.exists():  # Another command may have just created the run.
            raise self._create_format_error("is missing or damaged")

    def _create_format_error(self, reason: str) -> InputError:
        message = f"{self.root / METADATA_FILE} {reason}, so the run's format is unknown"
        hint = "If a later Lexwalk created it, upgrade. Otherwise copy that file from a new run."
        return InputError(f"{message}. {hint}")


def validate_name(name: str) -> str:
    """A name must be valid as a directory on any file system."""
    if not re.fullmatch(r"[^\W_][\w.+=-]{0,99}", name) or name.endswith((".", ".json")):
        raise InputError(f"--name takes letters, digits and _ . + = -, not {name!r}.")
    return name
