"""The launcher interface, a worker's configuration, and error reporting."""

import json
import math
import os
import re
import shutil
from dataclasses import asdict, dataclass, field
from typing import IO, NamedTuple, Protocol

from lexwalk.errors import InputError

RETIRING_TOPIC = "lexwalk-retiring"
_TAIL_BYTES, _TAIL_LINE_COUNT = 4000, 8
_SECRET_PATTERN = r"(?i:\w*(?:key|secret|token|passw|credential)\w*)"
_MIN_SECRET_LENGTH = 6
_HINT_BY_ERROR = {
    "Host key verification failed": "Connect once with ssh, and verify and accept the host key.",
    "Permission denied (": "Use an SSH key that needs no prompt, for example through ssh-agent.",
    "No module named": "Install Lexwalk there, or set the profile's `python` to one that has it.",
    "No such file or directory": "Check the profile's `python` and its other paths.",
    "not found": "Check the profile's `python` and `setup`.",
}


class ScalingPolicy(NamedTuple):
    min_workers: int
    max_workers: int
    max_pending: int
    initial_attempts: int  # The number of failed starts that is fatal if no worker has ever joined.
    idle_timeout: float = math.inf
    join_timeout: float = math.inf


class WorkerLauncher(Protocol):
    label: str  # Follows "a worker" in messages, as in "on node1".
    policy: ScalingPolicy

    def start_worker(self, name: str) -> None:
        """Raises LexwalkError if the start is rejected immediately."""

    def reap_workers(self) -> dict[str, str]:
        """Removes the workers that have exited, and returns their exit messages by name."""

    def stop_worker(self, name: str) -> str:
        """Terminates and removes a worker, and returns its exit message."""


@dataclass(frozen=True)
class WorkerConfig:
    """Contains the TLS key, so it is sent on stdin."""

    scheduler_address: str
    tls_keys: tuple[str, str] = field(repr=False)
    thread_count: int
    memory_bytes: int
    working_directory: str
    import_path: list[str]
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    walltime: int | None = None
    retire_after: int | None = None

    def to_json(self) -> bytes:
        return json.dumps(asdict(self)).encode() + b"\n"


def read_log_tail(log: IO[bytes]) -> str:
    """The log's last lines, indented and redacted, with a matching `_HINT_BY_ERROR` hint."""
    log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
    lines = log.read().decode(errors="replace").strip().splitlines()[-_TAIL_LINE_COUNT:]
    tail = "".join(f"\n  {line}" for line in lines)
    # A shell echoes a `setup` line that it cannot parse, or every line under `set -x`.
    for name, value in os.environ.items():
        if re.fullmatch(_SECRET_PATTERN, name) and len(value) >= _MIN_SECRET_LENGTH:
            tail = tail.replace(value, "***")
    tail = re.sub(rf"\b({_SECRET_PATTERN}\s*=).*", r"\1***", tail)
    return tail + next((f"\n{hint}" for error, hint in _HINT_BY_ERROR.items() if error in tail), "")


def require_programs(*programs: str, hint: str) -> None:
    for program in programs:
        if not shutil.which(program):
            raise InputError(f"This profile needs `{program}`, which is not on the PATH. {hint}")
