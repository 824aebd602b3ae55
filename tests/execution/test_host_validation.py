"""The dashboard rejects a foreign Host header. Every request goes to this test's own listener."""

import http.client
import os
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import dask.config
import pytest
from distributed import Client

from lexwalk.execution.cluster import ClusterOptions
from lexwalk.execution.context import open_context
from lexwalk.execution.jobs import Job
from lexwalk.store.run import Run
from tests.execution.test_cluster import BINDINGS

pytestmark = pytest.mark.slow
LOCAL_HOSTS = ["localhost:9999", "LOCALHOST", "127.0.0.1:8888", "[::1]:8787", "dask.localhost"]
FOREIGN_HOSTS = ["other.test:8787", "localhost.other.test", "127.0.0.1.other.test", "192.0.2.1"]
ROUTES = ["/lexwalk?part=state", "/health", "/json/identity.json", "/info/main/logs.html"]
WEBSOCKET_HEADERS = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


@contextmanager
def open_dashboard(run, options):
    """Yields a function that sends a request, and returns the response's status."""

    def get_status(route, host, **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", route, headers={"Host": host, **headers})
            return connection.getresponse().status

    with open_context(Run(run), options, False) as context:
        context.run_job(None, Job("test", [], 0))
        port = urlsplit(context.reporter.command_status["dashboard"]).port
        yield get_status


@pytest.mark.parametrize("has_profile", [False, True])
def test_every_route_rejects_a_foreign_host(tmp_path, run, has_profile):
    (profile := tmp_path / "local.yaml").write_text("workers: 1\nthreads: 1\nmemory: 2GB\n")
    options = ClusterOptions(cluster=profile if has_profile else None)
    with open_dashboard(run, options) as get_status:
        assert {get_status(route, host) for route in ROUTES for host in LOCAL_HOSTS} == {200}
        routes = [*ROUTES, "/", "/status", "/sitemap.json", "/statics/css/base.css", "/missing"]
        assert {get_status(route, host) for route in routes for host in FOREIGN_HOSTS} == {403}
        headers = WEBSOCKET_HEADERS | {"Origin": "http://localhost:9999"}
        assert get_status("/eventstream", "localhost:9999", **headers) == 101
        assert get_status("/status/ws", "other.test", **headers) == 403
        headers["Origin"] = "http://other.test"
        assert get_status("/eventstream", "localhost", **headers) == 403


def test_proxies_are_accepted(run, monkeypatch):
    monkeypatch.delenv("JPY_PARENT_PID", raising=False)
    config = {"distributed.dashboard.link": "https://proxy.test/{port}/status"}
    with dask.config.set(config), open_dashboard(run, ClusterOptions()) as get_status:
        assert get_status("/health", "proxy.test") == 200
        assert get_status("/lexwalk", "hub.test", **{"X-Forwarded-Context": "/proxy/1"}) == 403
        monkeypatch.setenv("JPY_PARENT_PID", str(os.getppid()))
        assert get_status("/lexwalk", "hub.test") == 403
        monkeypatch.setenv("JPY_PARENT_PID", str(os.getpid()))  # This process is the peer.
        assert get_status("/lexwalk", "hub.test") == 200


def test_external_scheduler_validates_only_the_lexwalk_page(run):
    with (
        Client(
            n_workers=1, processes=False, protocol="tcp", set_as_default=False, **BINDINGS
        ) as client,
        open_dashboard(run, ClusterOptions(client)) as get_status,
    ):
        assert {get_status("/lexwalk", host) for host in LOCAL_HOSTS} == {200}
        assert {get_status("/lexwalk?part=state", host) for host in FOREIGN_HOSTS} == {403}
        assert get_status("/health", "other.test") == 200
