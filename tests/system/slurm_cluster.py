"""A Slurm cluster of two nodes in one network namespace, with a private munge daemon."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.processes import wait_until
from tests.system.namespaces import create_host

ADDRESS = "10.92.0.1"
NODE_PORTS = {"one": 6818, "two": 6819}
NODE_CPU_COUNT = 2
CONFIG = """
ClusterName=test
SlurmctldHost=localhost({address})
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={directory}/munge.socket,cred_expire=10
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool-%n
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd-%n.pid
SlurmctldLogFile={directory}/slurmctld.log
SlurmdLogFile={directory}/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MessageTimeout=60
ReturnToService=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
{nodes}
PartitionName=main Nodes=ALL Default=YES MaxTime=60 PriorityTier=1
PartitionName=cancelling Nodes=ALL PriorityTier=1 PreemptMode=CANCEL
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""
NODE_CONFIG = "NodeName={} NodeHostname=localhost NodeAddr={} Port={} CPUs={} RealMemory=16000"


class SlurmCluster:
    def __init__(self, host, directory):
        self.host = host
        self.variables = {"SLURM_CONF": str(directory / "slurm.conf")}
        self.environment = {**os.environ, **self.variables}

    def run_command(self, *command, **options):
        return self.host.run_command(*command, **{"env": self.environment, **options})

    def list_jobs(self, states="PENDING,RUNNING,COMPLETING"):
        return self.run_command("squeue", "-h", f"--states={states}", "--format=%i").split()

    def describe_job(self, job_id):
        pairs = self.run_command("scontrol", "show", "job", job_id).split()
        return dict(pair.split("=", 1) for pair in pairs if "=" in pair)

    def cancel_jobs(self):
        if jobs := self.list_jobs():
            self.run_command("scancel", *jobs)
        wait_until(lambda: not self.list_jobs())


@contextmanager
def start_slurm():
    # Sockets need a short path, and munged a world-searchable one.
    with (
        tempfile.TemporaryDirectory(prefix="slurm-") as name,
        create_host() as host,
        create_host() as peer,
    ):
        directory = Path(name)
        directory.chmod(0o755)
        # Slurm resolves no address on a host that has only a loopback interface.
        host.add_link(ADDRESS, peer, "10.92.0.2")
        _start_munge(host, directory)
        nodes = "\n".join(
            NODE_CONFIG.format(n, ADDRESS, port, NODE_CPU_COUNT) for n, port in NODE_PORTS.items()
        )
        config = CONFIG.format(directory=directory, address=ADDRESS, nodes=nodes)
        (directory / "slurm.conf").write_text(config)
        slurm = SlurmCluster(host, directory)
        host.start_daemon("/usr/sbin/slurmctld", "-D", env=slurm.environment)
        for node in NODE_PORTS:
            host.start_daemon("/usr/sbin/slurmd", "-D", "-N", node, env=slurm.environment)
        wait_until(lambda: host.is_listening(6817))
        wait_until(lambda: set(slurm.run_command("sinfo", "-h", "--format=%T").split()) == {"idle"})
        yield slurm


def _start_munge(host, directory):
    (directory / "munge.key").touch(0o600)
    (directory / "munge.key").write_bytes(os.urandom(128))
    files = [f"--{kind}-file={directory}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
    host.start_daemon(
        "/usr/sbin/munged", "--foreground", f"--socket={directory}/munge.socket", *files
    )
    wait_until((directory / "munge.socket").exists)
