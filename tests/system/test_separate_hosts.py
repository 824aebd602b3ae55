"""Workers in separate network namespaces, without access to the client's files."""

import os
import shutil
from contextlib import ExitStack, closing
from functools import partial

import pytest

import lexwalk
from tests.processes import Processes, get_s3_environment
from tests.system.namespaces import create_host

HEAD_ADDRESS = "10.77.0.1"
UPLOAD_SCRIPT = """import s3fs, sys
fs = s3fs.S3FileSystem()
fs.mkdir('team')
fs.put(sys.argv[1], 'team/text')"""


def build_masking_prefix(directory):
    """A command prefix that mounts an empty tmpfs over `directory`."""
    return ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', directory]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, corpus):
    """A head node with the S3 server and the scheduler, bridged to three worker hosts."""
    with ExitStack() as cleanup:
        head_node, *hosts = (cleanup.enter_context(create_host()) for _ in range(4))
        processes = cleanup.enter_context(closing(Processes(tmp_path_factory.mktemp("cluster"))))
        head_node.run_command("ip", "link", "add", "switch", "up", "type", "bridge")
        head_node.run_command("ip", "address", "add", f"{HEAD_ADDRESS}/24", "dev", "switch")
        processes.environment |= get_s3_environment(
            processes.start_s3(HEAD_ADDRESS, prefix=head_node.prefix)
        )
        processes.start_python("-c", UPLOAD_SCRIPT, corpus, prefix=head_node.prefix).wait_for_exit()
        scheduler = processes.start_scheduler(host=HEAD_ADDRESS, prefix=head_node.prefix)
        for index, host in enumerate(hosts, 2):
            address, port = f"10.77.0.{index}", f"port{index}"
            head_node.run_command(
                "ip", "link", "add", port, "type", "veth", "peer", "veth0", "netns", host.pid
            )
            head_node.run_command("ip", "link", "set", port, "master", "switch", "up")
            host.run_command("ip", "address", "add", f"{address}/24", "dev", "veth0")
            host.run_command("ip", "link", "set", "veth0", "up")
            prefix = [*host.prefix, *build_masking_prefix(tmp_path_factory.getbasetemp())]
            processes.start_workers(scheduler.address, host=address, prefix=prefix, cwd=os.sep)
        yield processes, head_node, scheduler.address


@pytest.mark.parametrize(
    "job",
    [("--method", "walk"), ("--method", "lexvec-si", "--epochs", 2), ()],
    ids=["walk", "lexvec-si", "default"],
)
def test_hosts_sharing_only_s3_match_local_vectors(cluster, tmp_path, expected_vector_bytes, job):
    processes, head_node, scheduler = cluster
    run, flags = f"s3://team/{tmp_path.name}", (*job, "--dim", 12)
    command = ["train", "s3://team/text", "-o", run, *flags, "--scheduler", scheduler]
    start_lexwalk = partial(processes.start_lexwalk, prefix=head_node.prefix)
    assert "worker threads: 3" in start_lexwalk(*command).wait_for_exit()
    start_lexwalk("share", run, tmp_path / "copy").wait_for_exit()
    assert lexwalk.load(tmp_path / "copy").array.tobytes() == expected_vector_bytes(*flags)


def test_every_host_executes_tasks(cluster):
    processes, head_node, scheduler = cluster
    command = ["train", "s3://team/text", "-o", "s3://team/distributed", "--dim", 5]
    processes.start_lexwalk(
        *command, "--scheduler", scheduler, prefix=head_node.prefix
    ).wait_for_exit()
    script = f"""from distributed import Client
counts = Client({scheduler!r}).run(lambda dask_worker: dask_worker.state.executed_count)
print("busy:", sum(map(bool, counts.values())))"""
    assert (
        "busy: 3" in processes.start_python("-c", script, prefix=head_node.prefix).wait_for_exit()
    )


@pytest.mark.parametrize(
    ("locations", "message"),
    [
        (["s3://team/text", "-o", "run"], "does not see the run at {}/run"),
        (["text", "-o", "s3://team/unreadable"], "cannot read {}/text"),
    ],
)
def test_workers_without_client_files_are_reported(cluster, corpus, tmp_path, locations, message):
    processes, head_node, scheduler = cluster
    shutil.copy(corpus, tmp_path / "text")
    command = ["count", *locations, "--scheduler", scheduler]
    process = processes.start_lexwalk(*command, prefix=head_node.prefix, cwd=tmp_path)
    output = process.wait_for_exit(2)
    assert output.count(message.format(tmp_path)) == 3
    assert "Worker tcp://10.77.0.3:" in output
