import pytest

COMMANDS = """
import logging, sys
corpus, directory, logging_order = sys.argv[1:]
if logging_order == "before import":
    logging.basicConfig(level=logging.INFO)
import lexwalk
from distributed import Client
if logging_order == "after import":
    logging.basicConfig(level=logging.INFO)

def count_quietly(name, **options):
    print("<command>", end="", file=sys.stderr, flush=True)
    lexwalk.count(corpus, f"{directory}/{name}", progress=False, **options)
    print("</command>", file=sys.stderr, flush=True)

count_quietly("embedded")
count_quietly("profile", cluster=f"{directory}/local.yaml")
assert logging.getLogger("distributed").level == logging.INFO
print("<external>", file=sys.stderr, flush=True)
options = dict(host="127.0.0.1", dashboard_address="127.0.0.1:0", protocol="tcp")
with Client(n_workers=1, processes=False, silence_logs=False, **options) as client:
    count_quietly("client", client=client)
"""


@pytest.mark.slow
@pytest.mark.parametrize("logging_order", ["before import", "after import", "never"])
def test_command_without_progress_logs_nothing(corpus, tmp_path, processes, logging_order):
    (tmp_path / "local.yaml").write_text("workers: 1\nthreads: 1\nmemory: 2GB\n")
    output = processes.start_python("-c", COMMANDS, corpus, tmp_path, logging_order).wait_for_exit()
    assert output.startswith("<command></command>\n" * 2 + "<external>"), output
    assert output.count("<command></command>") == 3, output
