"""Rejects dashboard requests with a foreign Host header, which DNS rebinding would send."""

import ipaddress
import os
from collections.abc import Collection
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import dask.config
import psutil
from distributed import Scheduler, SchedulerPlugin
from tornado.httputil import HTTPServerRequest
from tornado.routing import Matcher, Rule
from tornado.web import RequestHandler

_HINT = "Use localhost, or put this host name in Dask's distributed.dashboard.link setting.\n"


class HostValidationPlugin(SchedulerPlugin):
    """Covers every route of a scheduler that Lexwalk starts, including Bokeh's websockets."""

    async def start(self, scheduler: Scheduler) -> None:
        rule = Rule(_ForeignHostMatcher(list_proxy_hosts()), _RejectionHandler)
        scheduler.http_application.default_router.rules.insert(0, rule)


class _ForeignHostMatcher(Matcher):
    def __init__(self, hosts: Collection[str]) -> None:
        self._hosts = hosts

    def match(self, request: HTTPServerRequest) -> dict[str, Any] | None:
        return None if is_allowed_request(request, self._hosts) else {}


class _RejectionHandler(RequestHandler):
    def prepare(self) -> None:
        reject_request(self)


def reject_request(handler: RequestHandler) -> None:
    handler.set_status(403)
    handler.set_header("Content-Type", "text/plain")
    handler.finish(f"The Host or Origin header is not this dashboard's. {_HINT}")


def list_proxy_hosts() -> set[str]:
    """The host names under which this process's configuration publishes a dashboard."""
    urls = [dask.config.get("distributed.dashboard.link"), os.environ.get("JUPYTERHUB_PUBLIC_URL")]
    return {parse_host(url) for url in urls if url} - {""}


def parse_host(url: str) -> str:
    """In lower case, and empty if `url` is relative or invalid."""
    with suppress(ValueError):
        return (urlsplit(url).hostname or "").removesuffix(".")
    return ""


def is_allowed_request(request: HTTPServerRequest, hosts: Collection[str]) -> bool:
    """Ports are ignored, since a tunnel changes them."""
    connection: Any = request.connection
    local_address = connection.stream.socket.getsockname()[0]
    urls = [f"//{request.host}"]
    # Browsers let any page open a websocket, and Dask accepts every origin.
    if "Upgrade" in request.headers and "Origin" in request.headers:
        urls.append(request.headers["Origin"])
    if all(_is_allowed_host(parse_host(url), hosts, local_address) for url in urls):
        return True
    return _is_jupyter_connection(connection.context.address)


def _is_allowed_host(host: str, hosts: Collection[str], local_address: str) -> bool:
    if host in hosts or host.rpartition(".")[2] == "localhost":
        return True
    with suppress(ValueError):
        # An address cannot be rebound, and NAT may change that of a public listener.
        is_loopback = ipaddress.ip_address(host).is_loopback
        return is_loopback or not ipaddress.ip_address(local_address).is_loopback
    return False


def _is_jupyter_connection(peer_address: tuple[str, int]) -> bool:
    """Whether the peer is this kernel's Jupyter server, whose proxy authenticates the user and
    forwards the public Host. Its X-Forwarded headers prove nothing, since a page can set them."""
    with suppress(KeyError, ValueError, psutil.Error):
        server = psutil.Process(int(os.environ["JPY_PARENT_PID"]))
        return any(tuple(c.laddr) == peer_address[:2] for c in server.net_connections("tcp"))
    return False
