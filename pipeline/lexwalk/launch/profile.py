"""Cluster profiles. Each field is a key of the YAML file, and is required if it has no default."""

import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import MISSING, Field, dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from dask.utils import parse_bytes

from lexwalk.errors import InputError
from lexwalk.extras import require_extra
from lexwalk.settings.yaml_nodes import YamlNode

_SIZE_PATTERN = re.compile(r"\d+(\.\d+)? ?[A-Za-z]+")
_SLURM_TIME_PATTERN = re.compile(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)")
_TIME_PATTERN = re.compile(r"(\d+(?:\.\d+)?) ?(s|m|h|d|(?:sec|second|min|minute|hr|hour|day)s?)")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
# ssh would parse a leading dash as an option.
_HOST_PATTERN = re.compile(r"\w[\w.@-]*|(\w[\w.-]*@)?[\da-fA-F]*:[\da-fA-F]*:[\w:.%]*")
_OPTION_PATTERN = re.compile(r"-\w\S*|--[\w-]+(=.*)?")


def _parse_seconds(text: str) -> int:
    """0 if invalid. That includes 12 and 12:00, which mean minutes to Slurm and hours to users."""
    if match := _SLURM_TIME_PATTERN.fullmatch(text):
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    match = _TIME_PATTERN.fullmatch(text.lower())
    return int(float(match[1]) * _UNIT_SECONDS[match[2][0]]) if match else 0


class _ValueType(NamedTuple):
    description: str
    is_valid: Callable[[Any], object]  # May also raise ValueError.
    convert: Callable[[Any], object] = lambda value: value


_TEXT = _ValueType("one line of text", lambda text: text and text.isprintable())
_COUNT = _ValueType("an integer from 1 to 999999", lambda text: 0 < int(text) < 10**6, int)
_PORT = _ValueType("an integer from 1 to 65535", lambda text: 0 < int(text) < 2**16, int)
_SIZE = _ValueType(
    "a size with its unit, such as 4GB or 500MB",
    lambda text: _SIZE_PATTERN.fullmatch(text) and parse_bytes(text) >= 10**6,
    parse_bytes,
)
_TIME = _ValueType("a time such as 12h, 90min or 2-12:00:00", _parse_seconds, _parse_seconds)
_LINES = _ValueType("a list of commands", lambda lines: all(lines) and "\0" not in "".join(lines))
_HOSTS = _ValueType(
    "a list of distinct hosts, such as [node1, me@node2], with any ports in ~/.ssh/config",
    lambda items: all(map(_HOST_PATTERN.fullmatch, items)) and 0 < len(items) == len(set(items)),
)
_VARIABLES = _ValueType(
    "a list of variables, without their values", lambda names: all(map(str.isidentifier, names))
)
_ARGUMENTS = _ValueType(
    "a list with one argument per item, such as [-p, 2222] or [--qos=long]",
    lambda items: _LINES.is_valid(items) and (not items or _OPTION_PATTERN.fullmatch(items[0])),
)


def _define_key(value_type: _ValueType, default: Any = MISSING) -> Any:
    return field(default=default, metadata={"type": value_type})


@dataclass(frozen=True, kw_only=True)
class _WorkerResources:
    threads: int = _define_key(_COUNT)
    memory: int = _define_key(_SIZE)


@dataclass(frozen=True, kw_only=True)
class LocalProfile(_WorkerResources):
    workers: int = _define_key(_COUNT)


@dataclass(frozen=True, kw_only=True)
class RemoteProfile(_WorkerResources):
    listen: str | None = _define_key(_TEXT, None)
    port: int = _define_key(_PORT, 0)
    python: str = _define_key(_TEXT, sys.executable)


@dataclass(frozen=True, kw_only=True)
class SshProfile(RemoteProfile):
    hosts: tuple[str, ...] = _define_key(_HOSTS)
    workers_per_host: int = _define_key(_COUNT, 1)
    setup: tuple[str, ...] = _define_key(_LINES, ())
    forward_env: tuple[str, ...] = _define_key(_VARIABLES, ())
    ssh_options: tuple[str, ...] = _define_key(_ARGUMENTS, ())

    @property
    def workers(self) -> int:
        return len(self.hosts) * self.workers_per_host


@dataclass(frozen=True, kw_only=True)
class SlurmProfile(RemoteProfile):
    max_workers: int = _define_key(_COUNT)
    min_workers: int = _define_key(_COUNT, 1)
    walltime: int = _define_key(_TIME)
    retire_after: int | None = _define_key(_TIME, None)
    shrink_after: int = _define_key(_TIME, 300)
    partition: str | None = _define_key(_TEXT, None)
    account: str | None = _define_key(_TEXT, None)
    shared_folder: str = _define_key(_TEXT, "~/.lexwalk")
    setup: tuple[str, ...] = _define_key(_LINES, ())
    sbatch_options: tuple[str, ...] = _define_key(_ARGUMENTS, ())

    def __post_init__(self) -> None:
        if self.min_workers > self.max_workers:
            raise ValueError(f"min_workers={self.min_workers} exceeds max_workers={self.workers}.")
        if self.walltime < 60:
            raise ValueError(f"walltime is {self.walltime} s, below Slurm's minimum of 60 s.")
        if (seconds := self.retire_after) and seconds >= self.walltime:
            raise ValueError(f"retire_after={seconds}s must be below walltime={self.walltime}s.")

    @property
    def workers(self) -> int:
        return self.max_workers


@dataclass(frozen=True, kw_only=True)
class AllocationProfile(RemoteProfile):
    """Workers on the nodes of the Slurm job that runs the command."""

    workers_per_node: int = _define_key(_COUNT, 1)

    @property
    def workers(self) -> int:
        return int(os.environ.get("SLURM_JOB_NUM_NODES", 1)) * self.workers_per_node


# `workers` is the maximum process count. `threads` and `memory` (bytes) are per process.
Profile = LocalProfile | SshProfile | SlurmProfile | AllocationProfile
_PROFILE_TYPES: dict[str, type[Profile]] = {
    "local": LocalProfile,
    "ssh": SshProfile,
    "slurm": SlurmProfile,
    "slurm-allocation": AllocationProfile,
}
_KEYS = {kind: {key.name: key for key in fields(cls)} for kind, cls in _PROFILE_TYPES.items()}


def read_profile(path: str | os.PathLike[str]) -> Profile:
    root = YamlNode.read(Path(path), "profile")
    entries = root.get_entries()
    if "apiVersion" in entries:
        raise InputError(f"{path} is a Kubernetes manifest. Start it with its submit.sh instead.")
    kind = entries["kind"].parse_choice(_KEYS) if "kind" in entries else "local"
    keys = _KEYS[kind]
    for key, node in entries.items():
        if key not in keys and (kinds := [name for name in _KEYS if key in _KEYS[name]]):
            node.reject(f"{key} belongs to kind {' or '.join(kinds)}, and this is {kind}.")
    nodes = root.get_fields(["kind", *keys])
    values = {key: _parse_value(keys[key], nodes[key]) for key in nodes if key != "kind"}
    if missing_keys := [k for k in keys if k not in nodes and keys[k].default is MISSING]:
        raise InputError(f"{path}: a profile of kind {kind} also needs {', '.join(missing_keys)}.")
    try:
        profile = _PROFILE_TYPES[kind](**values)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    require_extra("cluster", "--cluster")
    return profile


def _parse_value(key: Field[Any], node: YamlNode) -> Any:
    if key.type != tuple[str, ...]:
        value: object = node.get_text()
    elif node.is_list and not node.raw.value:
        value = ()
    else:
        value = tuple(item.get_text() for item in node.get_items())
    value_type = key.metadata["type"]
    with suppress(ValueError):
        if value_type.is_valid(value):
            return value_type.convert(value)
    # An invalid forward_env item is probably NAME=secret, so it is not echoed.
    suffix = "" if key.name == "forward_env" else f", not {value!r}"
    node.reject(f"{node.key} must be {value_type.description}{suffix}.")
