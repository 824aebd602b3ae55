"""The page at /lexwalk. Commands post their status to the scheduler, which serves it."""

import json
import socket
import time
from importlib.resources import files
from typing import Any

from distributed import Scheduler
from tornado.web import RequestHandler

from lexwalk.execution.host_validation import is_allowed_request, reject_request
from lexwalk.store.status import derive_run_state

STATUS_TOPIC = "lexwalk"
_ASSETS = {"": "text/html", "page.css": "text/css", "page.js": "text/javascript"}
_SECURITY_POLICY = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'"


def add_page(dask_scheduler: Scheduler, hosts: list[str]) -> str:
    """Returns the page's path, or that of Dask's page if the internal HTTP server has changed.

    The page accepts a Host header that is local or in `hosts`.
    """
    try:
        application = dask_scheduler.http_application
        if "lexwalk_scheduler" not in application.settings:
            # The pattern also matches behind a --dashboard-prefix.
            application.add_handlers(".*", [(r"(?:/.*)?/lexwalk/?", _PageHandler)])
            application.settings["lexwalk_scheduler"] = dask_scheduler
        application.settings.setdefault("lexwalk_hosts", {socket.gethostname().lower()}).update(
            hosts
        )
    except AttributeError:
        return "/status"
    return "/lexwalk"


class _PageHandler(RequestHandler):
    """One URL serves all resources, so that the page works behind any proxy."""

    def prepare(self) -> None:
        if not is_allowed_request(self.request, self.settings["lexwalk_hosts"]):
            reject_request(self)

    def get(self) -> None:
        self.set_header("Content-Security-Policy", _SECURITY_POLICY)
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Cache-Control", "no-store")
        part = self.get_query_argument("part", "")
        if part == "state":
            self.write(_describe_cluster(self.settings["lexwalk_scheduler"]))
        elif part in _ASSETS:
            self.set_header("Content-Type", f"{_ASSETS[part]}; charset=utf-8")
            self.write((files(__package__) / "page" / (part or "page.html")).read_bytes())
        else:
            self.send_error(404)


def _describe_cluster(scheduler: Scheduler) -> dict[str, Any]:
    """The latest status of each run, running runs first, and the workers."""
    events = scheduler.get_events(STATUS_TOPIC)
    records = ((json.loads(text), time.time() - timestamp) for timestamp, text in events)
    latest_records = {record["run"]: (record, age) for record, age in records}
    runs = [record | derive_run_state(record, age) for record, age in latest_records.values()]
    runs.sort(key=lambda run: (run["state"] != "running", -run["started"]))
    workers = sorted(scheduler.workers.values(), key=lambda worker: str(worker.name))
    return {"runs": runs, "workers": list(map(_describe_worker, workers))}


def _describe_worker(worker: Any) -> dict[str, Any]:
    load = {"threads": worker.nthreads, "tasks": len(worker.processing)}
    memory = {"memory": worker.memory.process, "limit": worker.memory_limit}
    return {"address": worker.address, "name": str(worker.name), **load, **memory}
