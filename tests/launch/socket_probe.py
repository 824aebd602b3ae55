"""Prints the listening sockets of the PIDs in argv. A script, to run in their network namespace."""

import json
import socket
import ssl
import sys

import psutil

from lexwalk.launch.start import generate_tls_keys
from lexwalk.launch.worker import create_security


def can_connect(address, security=None):
    """Whether Dask's handshake arrives. The server is not verified, so only it can reject."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if security:
        context = security.get_connection_args("client")["ssl_context"]
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with socket.create_connection(address) as connection:
        try:
            with context.wrap_socket(connection) as tls_connection:
                return bool(tls_connection.recv(1))
        except OSError:
            return False


def detect_protocol(address):
    """A TLS server responds to plain text with an alert, or closes the connection."""
    with socket.create_connection(address) as connection:
        connection.sendall(b"GET /health HTTP/1.0\r\n\r\n")
        try:
            response = connection.recv(4)
        except ConnectionResetError:
            response = b""
    return "tls" if response[:1] in (b"", b"\x15") else "plain"


def describe_socket(pid, address):
    record = {
        "pid": pid,
        "address": f"{address.ip}:{address.port}",
        "protocol": detect_protocol(address),
    }
    if record["protocol"] == "tls":
        credentials = (None, create_security(*generate_tls_keys()))
        record["accepts_unauthenticated"] = any(can_connect(address, keys) for keys in credentials)
    return record


if __name__ == "__main__":
    sockets = [(p, s) for p in map(int, sys.argv[1:]) for s in psutil.Process(p).net_connections()]
    print(json.dumps([describe_socket(pid, s.laddr) for pid, s in sockets if not s.raddr]))
