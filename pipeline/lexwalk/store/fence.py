"""Fencing: prevents a writer that has lost its lease, and its workers, from modifying the run."""

import time
from dataclasses import dataclass
from pathlib import PurePath

from lexwalk.errors import LexwalkError
from lexwalk.store.storage import Storage

_MAX_CHECK_SECONDS = 20
_last_check_times: dict[tuple[PurePath, int], float] = {}


@dataclass
class Fence:
    """Shared by all of a run's directories, and therefore serialized with every task."""

    storage: Storage
    path: PurePath
    # The fencing token: the number of the acquired lease, or 0. Only the highest is valid.
    lease_number: int = 0

    def list_lease_numbers(self) -> list[int]:
        return sorted(map(int, filter(str.isdecimal, self.storage.list_children(self.path))))

    def create_error(self) -> LexwalkError:
        run = self.storage.format_location(self.path.parent)
        return LexwalkError(f"Another command has taken over {run}, or it was deleted. Aborting.")

    def check_lease(self) -> None:
        # The wall clock, since the monotonic clock stops while the machine is suspended.
        key, now = (self.path, self.lease_number), time.time()
        age_seconds = now - _last_check_times.get(key, 0)
        if not self.lease_number or 0 <= age_seconds < self.storage.lease_check_ttl:
            return
        if self.list_lease_numbers()[-1:] != [self.lease_number]:
            raise self.create_error()
        _last_check_times[key] = now
        if time.time() - now > _MAX_CHECK_SECONDS:  # The process was paused: the result is stale.
            self.check_lease()
