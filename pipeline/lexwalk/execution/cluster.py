"""Where tasks run: the embedded cluster, a profile's cluster, or an external scheduler."""

import logging
import math
import warnings
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, default_client

from lexwalk.errors import InputError
from lexwalk.execution import memory
from lexwalk.execution.dask_logging import suppress_dask_info
from lexwalk.execution.host_validation import HostValidationPlugin
from lexwalk.execution.memory import MB, get_available_bytes, get_max_concurrency
from lexwalk.execution.worker_validation import WorkerInfo, fetch_workers
from lexwalk.launch.autoscaler import Autoscaler
from lexwalk.launch.profile import read_profile
from lexwalk.launch.start import launch_cluster
from lexwalk.launch.worker import WORKER_DASK_CONFIG, WorkerWithoutHttp
from lexwalk.store.objects import ObjectStore
from lexwalk.store.storage import Location, find_storage

# By default, a Dask worker starts no task above this fraction of its memory limit.
_PAUSE_FRACTION = 0.8
_MAX_BUDGET = 2**50  # For a worker without a memory limit.
# By default, a scheduler retains its last 1,000 messages to each worker, with their tasks.
_LOG_CONFIG = {"distributed.admin.low-level-log-length": 4}
_EMBEDDED_CONFIG = WORKER_DASK_CONFIG | {
    # Dask measures the memory of the entire process, which includes a notebook's data.
    "distributed.worker.memory.pause": False,
    # The only worker must not time out while the machine is suspended.
    "distributed.scheduler.worker-ttl": None,
}


@dataclass(frozen=True)
class ClusterOptions:
    client: Client | None = None
    scheduler: str | None = None
    workers: int | None = None
    memory: str | int | None = None
    cluster: Location | None = None  # The location of a profile.

    def __post_init__(self) -> None:
        targets = [self.client, self.scheduler, self.cluster]
        if sum(target is not None for target in targets) > 1:
            raise InputError("Pass only one of --scheduler, --cluster and a client.")
        if "" in (self.scheduler, self.cluster):
            raise InputError("--scheduler or --cluster is empty. Pass an address or a profile.")
        if any(targets) and (self.workers, self.memory) != (None, None):
            hint = "Omit them for another cluster, where the budget is each worker's memory limit."
            raise InputError(f"--workers and --memory size the embedded cluster. {hint}")
        if self.workers is not None and self.workers < 1:
            raise InputError(f"--workers must be at least 1, not {self.workers}.")


def get_default_client() -> Client | None:
    with suppress(ValueError):
        return default_client()
    return None


class Cluster:
    """Starts or connects to the cluster on the first access to `client`."""

    def __init__(self, options: ClusterOptions, cleanup: ExitStack) -> None:
        self._cleanup, self._scheduler = cleanup, options.scheduler
        self._client = get_default_client() if options == ClusterOptions() else options.client
        self._profile = read_profile(options.cluster) if options.cluster else None
        self._is_external = bool(self._client or self._scheduler)
        # The warnings of a cluster that Lexwalk starts are expected, or Lexwalk reports them.
        log_level = logging.WARNING if self._is_external else logging.ERROR
        cleanup.enter_context(suppress_dask_info(log_level))
        self.is_embedded = not (self._is_external or self._profile)
        self.usable_fraction = 1.0 if self.is_embedded else _PAUSE_FRACTION
        self._budget = memory.parse_budget(options.memory)
        self.requested_thread_count = options.workers or CPU_COUNT
        self._thread_count = memory.get_max_threads(self._budget, self.requested_thread_count)
        # Subtracted from each worker's budget, in addition to `PROCESS_BYTES`.
        self.reserved_bytes = 0
        self.valid_workers: list[WorkerInfo] | None = None  # None until validation has started.
        # The highest memory use at the last poll. Always 0 on the embedded cluster.
        self.largest_worker_bytes = 0
        self.autoscaler: Autoscaler | None = None  # Only a profile's cluster has one.

    @cached_property
    def client(self) -> Client:
        if self._is_external:
            return self._client or self._connect_client()
        self._cleanup.enter_context(dask.config.set(_LOG_CONFIG))
        if self._profile:
            client, self.autoscaler = launch_cluster(self._profile, self._cleanup)
        else:
            client = _start_embedded(self._thread_count, self._budget, self._cleanup)
            self.valid_workers = list(fetch_workers(client))
        return client

    def reserve_client_memory(self, *locations: Location) -> None:
        if any(isinstance(find_storage(location)[0], ObjectStore) for location in locations):
            self.reserved_bytes = memory.REMOTE_BYTES

    def get_dashboard_url(self) -> str:
        if self._is_external:
            return self.client.dashboard_link.removesuffix("/").removesuffix("/status")
        # `dashboard_link` has the host's public address, but the server listens on loopback.
        return f"http://127.0.0.1:{self.client.scheduler_info(0)['services']['dashboard']}"

    def describe_size(self) -> str:
        budget = f", memory: {self._budget / MB:,.0f} MB" if self.is_embedded else ""
        return f"worker threads: {'up to ' if self._profile else ''}{self.count_threads()}{budget}"

    def list_capacities(self) -> list[tuple[int, int]]:
        """Each worker's budget and thread count. Includes a profile's pending workers."""
        if self.is_embedded:
            return [(self.get_budget(self._budget), self._thread_count)]
        if profile := self._profile:
            return [(self.get_budget(profile.memory), profile.threads)] * profile.workers
        workers = fetch_workers(self.client) if self.valid_workers is None else self.valid_workers
        return [(self.get_budget(worker.memory_limit), worker.thread_count) for worker in workers]

    def count_threads(self) -> int:
        return sum(thread_count for _, thread_count in self.list_capacities())

    def count_slots(self, task_bytes: int, common_bytes: int) -> int:
        """The number of tasks of `task_bytes` that the cluster can run concurrently."""
        capacities = self.list_capacities()
        return sum(get_max_concurrency(*c, task_bytes, common_bytes) for c in capacities)

    def require_memory(self, task_bytes: int, purpose: str, *, is_largest: bool = False) -> None:
        """Raises `InputError` if `task_bytes` exceeds every worker's available memory."""
        capacities = self.list_capacities()
        capacity = max(capacities, key=lambda c: get_available_bytes(*c), default=(0, 0))
        if not capacities or (deficit := task_bytes - get_available_bytes(*capacity)) <= 0:
            return
        if self.is_embedded:
            total_bytes = task_bytes + self.reserved_bytes
            min_budget = memory.compute_min_budget(total_bytes, self.requested_thread_count)
            suffix = "" if is_largest else "; later stages may need more"
            cause = f"A budget of {self._budget / MB:,.0f} MB is too small for {purpose}."
            raise InputError(f"{cause} Pass --memory {min_budget // MB}MB or more{suffix}.")
        size, min_size = (self.get_memory_limit(capacity[0] + n) / MB for n in (0, deficit))
        setting = "`memory` in the profile" if self._profile else "--memory-limit"
        hint = f"Start each worker with a {setting} of {int(min_size) + 1}MB or more."
        raise InputError(f"The largest worker has {size:,.0f} MB, too little for {purpose}. {hint}")

    def get_bytes_per_thread(self) -> float:
        """The largest `task_bytes` at which all threads can run concurrently."""
        capacities = self.list_capacities()
        return min((get_available_bytes(*c) / c[1] for c in capacities), default=math.inf)

    def get_budget(self, limit: int | None) -> int:
        """The budget of a worker whose memory limit is `limit` bytes."""
        return int(limit * self.usable_fraction) - self.reserved_bytes if limit else _MAX_BUDGET

    def get_memory_limit(self, budget: float) -> float:
        """The inverse of `get_budget`."""
        return (budget + self.reserved_bytes) / self.usable_fraction

    def _connect_client(self) -> Client:
        try:
            client = Client(self._scheduler, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            cause = f"Cannot reach --scheduler {self._scheduler}: {error.__cause__ or error}."
            hint = "Check the address and, for tls://, Dask's distributed.comm.tls settings."
            raise InputError(f"{cause} {hint}") from None
        return self._cleanup.enter_context(closing(client))


def _start_embedded(thread_count: int, budget: int, cleanup: ExitStack) -> Client:
    """One in-process worker. Only the dashboard opens a port."""
    cleanup.enter_context(dask.config.set(_EMBEDDED_CONFIG))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Port 8787 is already in use")
        cluster = LocalCluster(
            processes=False,
            dashboard_address="127.0.0.1:8787",
            scheduler_kwargs={"plugins": [HostValidationPlugin()]},
            worker_class=WorkerWithoutHttp,
            n_workers=1,
            threads_per_worker=thread_count,
            memory_limit=budget,
            silence_logs=logging.CRITICAL,
        )
    cleanup.enter_context(cluster)
    client = cleanup.enter_context(closing(Client(cluster, set_as_default=False)))
    client.wait_for_workers(1)  # The scheduler marks it as running shortly after it has started.
    _disable_message_batching(cluster, client)
    return client


def _disable_message_batching(cluster: Any, client: Any) -> None:
    """Dask buffers messages for up to 10 ms, which doubles the duration of a short job. It has no
    setting for this, so if these internal attributes change, its default intervals apply."""
    with suppress(AttributeError):
        streams = [client.scheduler_comm, *(w.batched_stream for w in cluster.workers.values())]
        streams += cluster.scheduler.client_comms.values()
        for stream in (*streams, *cluster.scheduler.stream_comms.values()):
            stream.interval = 0
