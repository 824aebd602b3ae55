import dask.config
import fsspec
import pytest

import lexwalk
from benchmarks.projection import main, project_run
from benchmarks.synthetic import write_corpus
from lexwalk.execution.cluster import ClusterOptions
from lexwalk.graph.cost import DiskUsage
from lexwalk.methods.registry import METHODS
from tests.benchmarks.counting_store import CountingFileSystem
from tests.support import override_layout

pytestmark = pytest.mark.slow

SETTINGS = {"tokenizer": "whitespace", "max_vocab": 4000, "dim": 16, "epochs": 1}
CLUSTER = {"workers": 1, "memory": "4GB"}
# Small enough that strings are shuffled into buckets, and that counts are merged in two levels.
LAYOUT = {
    "chunk_bytes": 500_000,
    "partition_bytes": 100_000,
    "segment_tokens": 200_000,
    "merge_fan_in": 3,
    "band_cells": 100_000,
    "band_rows": 512,
    "block_pairs": 20_000,
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("synthetic") / "text", 1_000_000)


@pytest.fixture
def store():
    fsspec.register_implementation(CountingFileSystem.protocol, CountingFileSystem)
    CountingFileSystem.reset()
    yield CountingFileSystem
    CountingFileSystem.reset()


@pytest.mark.parametrize("method", ["lexvec-als", "lexvec-si"])
def test_totals_match_real_run(files, store, method):
    # As on a cluster, every SGD superstep writes a checkpoint.
    with override_layout(**LAYOUT), dask.config.set({"lexwalk.checkpoint-seconds": 0}):
        plan, stages = project_run(files, 0, method, SETTINGS, ClusterOptions(**CLUSTER))
        lexwalk.train(files, f"{store.protocol}://run", method=method, **CLUSTER, **SETTINGS)
    traffic = sum((stage.traffic for stage in stages), DiskUsage())
    ratios = {
        "objects": plan.files / len(store.objects),
        "stored bytes": plan.disk_bytes / sum(map(len, store.objects.values())),
        "requests": traffic.files / store.traffic.files,
        "transferred bytes": traffic.bytes / store.traffic.bytes,
    }
    assert ratios == pytest.approx(dict.fromkeys(ratios, 1), abs=0.2)


@pytest.mark.parametrize("method", ["lexvec-als", "lexvec-si"])
def test_parts_and_requests_grow_about_linearly_with_tokens(files, method):
    arguments = method, SETTINGS | {"max_vocab": 20_000}, ClusterOptions(**CLUSTER)
    # The shuffle of strings reaches its maximum fan-out at both sizes.
    with override_layout(partition_bytes=2**23):
        small_stages, large_stages = (
            project_run(files, token_count, *arguments)[1] for token_count in (2e9, 8e9)
        )
    assert large_stages[0].storage.bytes == pytest.approx(
        4 * small_stages[0].storage.bytes, rel=0.01
    )
    for small_stage, large_stage in zip(small_stages, large_stages, strict=True):
        assert large_stage.part_count <= 6 * small_stage.part_count, large_stage.kind
        assert large_stage.storage.files <= 6 * small_stage.storage.files, large_stage.kind
        assert large_stage.traffic.files <= 6 * small_stage.traffic.files, large_stage.kind


@pytest.mark.parametrize("method", METHODS)
def test_every_method_is_projected(corpus, capsys, method):
    main([str(corpus), "--tokens", "1e8", "--methods", method])
    output = capsys.readouterr().out
    assert output.startswith(f"{method}, projected: 100M tokens")
    assert all(f"\n| {row} | " in output for row in ("tokens", "counts", "vectors", "Run"))
