"""A run's write lock. A lease is a numbered record, which its holder rewrites as a heartbeat.

Only the highest number is valid. The record also contains the run's status.
"""

import os
import socket
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import psutil

from lexwalk.errors import InputError
from lexwalk.store.directory import Directory, Manifest
from lexwalk.store.run import Run, compute_fingerprint

HEARTBEAT_SECONDS = 2.0
STALE_SECONDS = 15.0
LEASE_SECONDS = 60.0  # The heartbeat age at which a lease expires.
_local_tokens: set[str] = set()


@cache
def _get_pid_namespace() -> str:
    """Identifies the scope of process ids. Containers and hosts can have the same hostname."""
    identifiers = [socket.gethostname()]
    with suppress(OSError):
        identifiers.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        identifiers.append(str(Path("/proc/self/ns/pid").readlink()))
    return compute_fingerprint(identifiers)


@dataclass(frozen=True)
class Lease:
    directory: Directory
    record: Manifest  # Empty if its writer crashed while creating it.

    @property
    def has_ended(self) -> bool:
        return self.record.get("state", "running") != "running"

    @property
    def heartbeat_age_seconds(self) -> float:
        return time.time() - self.record.get("updated", 0)

    def is_process_alive(self) -> bool | None:
        """None if the writer is on another machine."""
        if self.record.get("process_space") != _get_pid_namespace():
            return None
        if self.record["pid"] == os.getpid():
            return self.record["token"] in _local_tokens
        try:
            return psutil.Process(self.record["pid"]).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def request_stop(self) -> None:
        (self.directory / "stop").write_manifest({})

    def is_stop_requested(self) -> bool:
        return (self.directory / "stop").read_manifest() is not None

    def send_heartbeat(self, status: Manifest) -> bool:
        """Returns whether the lease is still valid. The next heartbeat serves as the retry."""
        storage = replace(self.directory.storage, retry_enabled=False)
        directory = Directory(self.directory.path, storage)
        # The next lease holder deletes this record, and a recreated run reuses its number.
        is_valid = (directory.read_manifest() or {}).get("token") == self.record["token"]
        if is_valid:
            directory.write_manifest({**self.record, **status, "updated": time.time()})
        return is_valid

    def release(self, status: Manifest) -> None:
        _local_tokens.discard(self.record["token"])
        self.send_heartbeat(status)


def read_latest_lease(run: Run) -> Lease | None:
    if not (numbers := run.fence.list_lease_numbers()):
        return None
    directory = run.claims / numbers[-1]
    return Lease(directory, directory.read_manifest() or {})


def wait_for_heartbeat(run: Run, lease: Lease, timeout: float) -> Lease | None:
    """The latest lease as soon as it differs from `lease`, or None after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        time.sleep(HEARTBEAT_SECONDS / 4)
        if (new_lease := read_latest_lease(run)) != lease:
            return new_lease
    return None


def acquire_lease(run: Run, status: Manifest, log: Callable[[str], None]) -> Lease:
    """Raises if a live process holds the lease. It fences all later writes to `run`."""
    old_lease = read_latest_lease(run)
    if old_lease and not old_lease.has_ended and old_lease.is_process_alive() is not False:
        _wait_for_expiry(run, old_lease, log)
    number = int(old_lease.directory.path.name) + 1 if old_lease else 1
    holder: Manifest = {"host": socket.gethostname(), "pid": os.getpid(), "updated": time.time()}
    record = {**status, **holder, "process_space": _get_pid_namespace(), "token": uuid.uuid4().hex}
    _local_tokens.add(record["token"])
    # A retried request can conflict with its first attempt, so only reading back is conclusive.
    with suppress(FileExistsError):
        (run.claims / number).create_manifest(record)
    lease = read_latest_lease(run)
    if not lease or lease.record.get("token") != record["token"]:
        raise _create_conflict_error(run, lease.record if lease else {})
    run.fence.lease_number = number
    for old_number in run.fence.list_lease_numbers():
        if old_number < number:
            (run.claims / old_number).remove()
    if old_lease and old_lease.record.get("state") != "finished":
        time.sleep(run.claims.storage.lease_check_ttl)  # Until its workers' lease checks expire.
    return lease


def _wait_for_expiry(run: Run, lease: Lease, log: Callable[[str], None]) -> None:
    """Polls for a heartbeat, since clock skew makes the age of the last one unreliable."""
    age = lease.heartbeat_age_seconds
    if lease.is_process_alive() and age < STALE_SECONDS:
        raise _create_conflict_error(run, lease.record)
    timeout = min(LEASE_SECONDS, max(3 * HEARTBEAT_SECONDS, LEASE_SECONDS - age))
    log(f"Waiting up to {timeout:.0f} s for a heartbeat from the lease holder of {run.location}.")
    new_lease = wait_for_heartbeat(run, lease, timeout)
    if new_lease and not (new_lease.has_ended and new_lease.directory == lease.directory):
        raise _create_conflict_error(run, new_lease.record)


def _create_conflict_error(run: Run, record: Manifest) -> InputError:
    holder = f" (process {record['pid']} on {record['host']})" if record else ""
    hint = "Wait for it, stop it with `lexwalk stop`, or pass another directory to -o."
    return InputError(f"Another command is writing to {run.location}{holder}. {hint}")
