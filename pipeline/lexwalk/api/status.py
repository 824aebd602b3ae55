"""`status` and `stop`, from any machine that can reach the run's store."""

import time

from lexwalk.errors import LexwalkError
from lexwalk.store import leases
from lexwalk.store.directory import Manifest
from lexwalk.store.leases import Lease, read_latest_lease, wait_for_heartbeat
from lexwalk.store.run import Run
from lexwalk.store.status import derive_run_state
from lexwalk.store.storage import Location

_STOP_TIMEOUT_SECONDS = 120
_COMMAND_KEYS = ("job", "host", "pid", "started", "updated", "workers", "dashboard")
_STAGE_KEYS = ("share", "rate", "unit", "seconds_left")
ACTIVE_STATES = ("running", "stalled")


def status(run: Location) -> Manifest:
    """Returns the progress or the final state of the last command on `run`.

    `state` is running, stalled, dead, stopped, failed, finished, or idle if there is no lease.
    """
    store = Run(run).require_existing()
    lease, state = _read_run_state(store)
    record = lease.record if lease else {}
    stages = record.get("stages", [])
    if state["state"] != "running":
        stages = [stage | {"seconds_left": None} for stage in stages]
    current_stage: Manifest = next((s for s in stages[::-1] if s["state"] != "reused"), {})
    return {
        **state,
        "stage": current_stage.get("name"),
        **{key: current_stage.get(key) for key in _STAGE_KEYS},
        "loss": next((stage["losses"][-1][1] for stage in stages[::-1] if stage["losses"]), None),
        **{key: record.get(key) for key in _COMMAND_KEYS},
        "stages": stages,
        "notes": record.get("notes", []),
        "models": list(store.models.read_child_manifests()),
    }


def stop(run: Location) -> bool:
    """Stops the command that writes to `run`, and waits for it. Returns whether there was one."""
    store = Run(run).require_existing()
    lease, state = _read_run_state(store)
    if not lease or state["state"] not in ACTIVE_STATES:
        return False
    lease.request_stop()
    deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        holder, state = _read_run_state(store)
        if not holder or holder.directory != lease.directory or state["state"] not in ACTIVE_STATES:
            return True
        time.sleep(0.2)
    process = f"Process {lease.record['pid']} on {lease.record['host']}"
    hint = "It stops after its next heartbeat, and it is safe to kill."
    raise LexwalkError(f"{process} did not stop within {_STOP_TIMEOUT_SECONDS} s. {hint}")


def _read_run_state(run: Run) -> tuple[Lease | None, Manifest]:
    lease = read_latest_lease(run)
    if not lease or not lease.record:
        return None, {"state": "idle", "reason": None}
    is_alive, age_seconds = lease.is_process_alive(), lease.heartbeat_age_seconds
    # An old heartbeat from another machine may be only clock skew.
    if not lease.has_ended and is_alive is None and age_seconds > leases.STALE_SECONDS:
        new_lease = wait_for_heartbeat(run, lease, 2.5 * leases.HEARTBEAT_SECONDS)
        if new_lease and new_lease.record:
            lease, age_seconds = new_lease, 0
    if is_alive is False and (new_lease := read_latest_lease(run)) and new_lease.has_ended:
        lease = new_lease  # The process wrote its final status between the two reads.
    return lease, derive_run_state(lease.record, age_seconds, is_alive)
