"""A command's connection to a cluster: its valid workers, and its status on the dashboard."""

import json
import time
from contextlib import ExitStack

from distributed.comm.core import CommClosedError

from lexwalk.errors import LexwalkError
from lexwalk.execution.cluster import Cluster
from lexwalk.execution.dashboard import STATUS_TOPIC, add_page
from lexwalk.execution.heartbeat import Heartbeat, get_final_status, run_periodically
from lexwalk.execution.host_validation import list_proxy_hosts, parse_host
from lexwalk.execution.jobs import Job
from lexwalk.execution.memory import get_max_concurrency
from lexwalk.execution.worker_validation import WorkerCheck, WorkerInfo, WorkerValidator

SCHEDULER_LOST = "The Dask scheduler disconnected. Restart it and rerun the command to resume."
_POLL_INTERVAL_SECONDS = 1.0


class ClusterSession:
    def __init__(
        self, cluster: Cluster, heartbeat: Heartbeat, checks: list[WorkerCheck], cleanup: ExitStack
    ) -> None:
        self.cluster, self.reporter, self._heartbeat = cluster, heartbeat.reporter, heartbeat
        self._client = cluster.client
        self._undersized_workers: set[WorkerInfo] = set()
        cleanup.push(self._translate_disconnect)
        self._validator = validator = WorkerValidator(self._client, heartbeat.lease, checks)
        cleanup.callback(validator.close)
        if not cluster.is_embedded:
            validator.validate_cluster()
            cluster.valid_workers = validator.get_valid_workers()
            cleanup.enter_context(run_periodically(validator.poll_workers, _POLL_INTERVAL_SECONDS))
        url = cluster.get_dashboard_url()
        hosts = sorted({parse_host(url), *list_proxy_hosts()} - {""})
        url += self._client.run_on_scheduler(add_page, hosts=hosts)
        cleanup.push(lambda _, error, __: self._post_status(**get_final_status(error)))
        cleanup.enter_context(run_periodically(self._post_status, _POLL_INTERVAL_SECONDS))
        self.reporter.command_status["dashboard"] = url
        self.reporter.log_message(f"Dashboard: {url} ({cluster.describe_size()})")

    def get_task_slots(self, job: Job, purpose: str) -> dict[WorkerInfo, int]:
        """The concurrency of each worker that can start a task now. Raises any fatal error."""
        cluster, log_message = self.cluster, self.reporter.log_message
        self._heartbeat.raise_if_stopped()
        if self._client.status != "running":
            raise LexwalkError(SCHEDULER_LOST)
        if cluster.autoscaler and cluster.autoscaler.error:
            raise cluster.autoscaler.error
        if not cluster.is_embedded:
            cluster.valid_workers = self._validator.get_valid_workers()
            cluster.largest_worker_bytes = self._validator.largest_worker_bytes
        cluster.require_memory(job.task_bytes, purpose)
        slots = {}
        for worker in cluster.valid_workers or []:
            capacity = cluster.get_budget(worker.memory_limit), worker.thread_count
            if slot_count := get_max_concurrency(*capacity, job.task_bytes, job.common_bytes):
                slots[worker] = slot_count
            elif worker not in self._undersized_workers:
                self._undersized_workers.add(worker)
                log_message(f"Worker {worker} has too little memory for {purpose}, so it is idle.")
        if not slots and self.reporter.command_status.get("workers") != 0:
            log_message("There are no workers. Waiting for one to join.")
        self.reporter.command_status["workers"] = len(slots)
        return {w: count for w, count in slots.items() if w not in self._validator.paused_workers}

    def _post_status(self, **final_status: object) -> None:
        if self._client.status == "running":
            status = self._heartbeat.lease.record | self.reporter.get_status() | final_status
            if "error" in status and self._heartbeat.run.is_private():
                # An error message can quote the corpus, and the dashboard has no authentication.
                status["error"] = "See `lexwalk status`."
            errors = {w.address: error for w, error in self._validator.get_errors().items()}
            status |= {"usable_fraction": self.cluster.usable_fraction, "invalid_workers": errors}
            # As JSON, since Dask's msgpack cannot encode the undecodable bytes of a path.
            self._client.log_event(STATUS_TOPIC, json.dumps(status | {"updated": time.time()}))

    def _translate_disconnect(self, _: object, error: BaseException | None, __: object) -> None:
        """The exception type after a disconnect depends on which Dask call fails first."""
        is_unknown = isinstance(error, Exception) and not isinstance(error, LexwalkError)
        if is_unknown and (self._client.status != "running" or isinstance(error, CommClosedError)):
            raise LexwalkError(SCHEDULER_LOST) from None
