"""Starts the scheduler and the autoscaler of the cluster that a profile describes."""

import logging
import site
import socket
import subprocess
import sys
import warnings
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
from distributed import Client, Scheduler, SchedulerPlugin, Security, SpecCluster

from lexwalk.errors import InputError
from lexwalk.execution.host_validation import HostValidationPlugin
from lexwalk.launch.autoscaler import Autoscaler, WorkerTrackerPlugin
from lexwalk.launch.launcher import WorkerConfig
from lexwalk.launch.processes import open_process_launchers
from lexwalk.launch.profile import Profile, RemoteProfile, SlurmProfile, SshProfile
from lexwalk.launch.worker import create_security

_LOOPBACK = "127.0.0.1"


def launch_cluster(profile: Profile, cleanup: ExitStack) -> tuple[Client, Autoscaler]:
    """Returns before any worker has joined. Check `Autoscaler.error` while waiting for one."""
    keys, tracker = generate_tls_keys(), WorkerTrackerPlugin()
    cluster = _start_scheduler(profile, create_security(*keys), tracker, cleanup)
    address, directory, paths = cluster.scheduler_address, str(Path.cwd()), _get_user_import_path()
    config = WorkerConfig(address, keys, profile.threads, profile.memory, directory, paths)
    if isinstance(profile, SlurmProfile):
        from lexwalk.launch.slurm import open_slurm_launcher

        autoscaler = Autoscaler([open_slurm_launcher(profile, config, cleanup)], tracker)
    else:
        autoscaler = Autoscaler(open_process_launchers(profile, config, cleanup), tracker)
    autoscaler.start()
    cleanup.callback(autoscaler.close)
    return cleanup.enter_context(closing(Client(cluster, set_as_default=False))), autoscaler


def generate_tls_keys() -> tuple[str, str]:
    """Unlike `Security.temporary()`, the certificate is valid on a host with clock skew."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=lexwalk")  # The issuer and the subject.
    now, year = datetime.now(UTC).replace(tzinfo=None), timedelta(days=365)
    serial = x509.random_serial_number()
    builder = x509.CertificateBuilder(name, name, key.public_key(), serial, now - year, now + year)
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
    private_key = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return certificate.decode(), private_key.decode()


def _get_user_import_path() -> list[str]:
    """Excludes this interpreter's libraries, which another host's interpreter must not import."""
    stdlib = [Path(sys.base_prefix, directory) for directory in ("lib", sys.platlibdir)]
    libraries = [*stdlib, *map(Path, [*site.getsitepackages(), site.getusersitepackages()])]
    entries = (Path(entry).absolute() for entry in sys.path)
    return [str(entry) for entry in entries if not any(map(entry.is_relative_to, libraries))]


def _start_scheduler(
    profile: Profile, security: Security, plugin: SchedulerPlugin, cleanup: ExitStack
) -> SpecCluster:
    """It runs in the client's process, so it cannot outlive the client."""
    host, port = _resolve_address(profile) if isinstance(profile, RemoteProfile) else (_LOOPBACK, 0)
    options = {"protocol": "tls", "host": host, "port": port, "security": security}
    options |= {"dashboard": True, "dashboard_address": f"{_LOOPBACK}:8787"}
    options |= {"plugins": [plugin, HostValidationPlugin()]}
    # SpecCluster's `silence_logs` ends before the last connections log that they have closed.
    for handler in logging.getLogger("distributed").handlers + logging.getLogger("bokeh").handlers:
        if isinstance(handler, logging.StreamHandler):
            cleanup.callback(handler.setLevel, handler.level)
            handler.setLevel(logging.CRITICAL)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Port 8787 is already in use")
        cluster = SpecCluster(scheduler={"cls": Scheduler, "options": options}, security=security)
    return cleanup.enter_context(cluster)


def _resolve_address(profile: RemoteProfile) -> tuple[str, int]:
    interfaces = psutil.net_if_addrs()
    try:
        if profile.listen is None:
            host = _find_default_host(profile)
        elif entries := interfaces.get(profile.listen):
            host = next((entry.address for entry in entries if entry.family == socket.AF_INET), "")
            if not host:
                raise ValueError("the interface has no IPv4 address")
        else:
            host = socket.gethostbyname(profile.listen)
        socket.create_server((host, profile.port)).close()
    except (OSError, ValueError) as error:
        address = f"{profile.listen or 'this host'}, port {profile.port or 'any'}"
        choices = f"a local IPv4 address or one of {', '.join(interfaces)}"
        hint = f"In the profile, set `listen` to {choices}, and `port` to a free port."
        raise InputError(f"The scheduler cannot listen on {address}: {error}. {hint}") from None
    return host, profile.port


def _find_default_host(profile: RemoteProfile) -> str:
    """The local address routed to the SSH hosts, or else the address of this host's name."""
    addresses: list[str] = []
    if isinstance(profile, SshProfile):
        for host in profile.hosts:
            with suppress(OSError):
                addresses.append(_find_source_address(profile, host))
                if not addresses[-1].startswith("127."):
                    break
    with suppress(OSError):
        addresses = addresses or socket.gethostbyname_ex(socket.gethostname())[2]
    return min(addresses, key=lambda address: address.startswith("127."), default=_LOOPBACK)


def _find_source_address(profile: SshProfile, host: str) -> str:
    """Sends no packet: `ssh -G` only resolves an alias, and a UDP connect only selects a route."""
    command = ["ssh", *profile.ssh_options, "-G", "--", host]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    hostname = next((line.split()[1] for line in lines if line.startswith("hostname ")), host)
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((hostname, 22))
        return probe.getsockname()[0]
