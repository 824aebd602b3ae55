"""Derives a run's state from its latest lease record."""

from lexwalk.store import leases
from lexwalk.store.directory import Manifest

STALL_SECONDS = 900  # Much longer than any task takes.


def derive_run_state(record: Manifest, age: float, is_alive: bool | None = None) -> Manifest:
    """Returns `state` and an optional `reason`. `age` is the heartbeat age in seconds."""
    if record["state"] != "running":
        return {"state": record["state"], "reason": record.get("error")}
    timeout_reason = f"It has sent no heartbeat for {age:,.0f} s."
    if is_alive is False:
        return {"state": "dead", "reason": "Its process has exited."}
    if age > leases.LEASE_SECONDS and not is_alive:
        return {"state": "dead", "reason": timeout_reason}
    if age > leases.STALE_SECONDS:
        return {"state": "stalled", "reason": timeout_reason}
    if record.get("workers") == 0:
        return {"state": "stalled", "reason": "It is waiting for workers."}
    if (idle_seconds := record["updated"] - record["progressed"]) > STALL_SECONDS:
        return {"state": "stalled", "reason": f"No task has advanced for {idle_seconds:,.0f} s."}
    return {"state": "running", "reason": None}
