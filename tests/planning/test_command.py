import json

import pytest
from distributed import Client, LocalCluster

from lexwalk import InputError
from lexwalk.api.planning import plan
from lexwalk.execution.memory import MB, PROCESS_BYTES, THREAD_BYTES
from lexwalk.graph.cost import JobEstimate
from lexwalk.planning import plan as plan_module
from lexwalk.planning.calibration import CpuTimeRatios, measure_cpu_ratios
from lexwalk.planning.capacity import ClusterCapacity

RESOURCE_FIELDS = {
    "seconds",
    "memory_bytes",
    "disk_bytes",
    "peak_disk_bytes",
    "files",
    "peak_files",
}
REFERENCE_RATIOS = CpuTimeRatios(1, 1, 1)


def test_json_has_the_job_and_each_stage(corpus, cli):
    _, output, _ = cli("plan", corpus, "--method", "walk", "--dim", 12, "--memory", "1GB", "--json")
    record = json.loads(output)
    assert record.keys() > RESOURCE_FIELDS | {
        "tokens",
        "vocabulary",
        "cells",
        "smallest_budget_bytes",
    }
    assert all(stage.keys() == RESOURCE_FIELDS | {"stage", "done"} for stage in record["stages"])
    assert [stage["stage"] for stage in record["stages"]][-3:] == ["walk_pmi", "svd", "vectors"]
    assert record["disk_bytes"] < record["peak_disk_bytes"]
    assert record["memory_bytes"] == max(stage["memory_bytes"] for stage in record["stages"])
    assert record["memory_bytes"] <= record["budget_bytes"] == 10**9
    assert (record["settings"]["window"], record["obstacles"]) == (10, [])


def test_table_shows_why_train_would_reject_the_job(corpus, run, cli):
    status, output, _ = cli("plan", corpus, "-o", run, "--memory", "400MB")
    lines = output.splitlines()
    assert status == 0
    assert "560 words" in lines[0] and "about" not in lines[0]
    rows = [line.split()[0] for line in lines[4:11]]
    assert rows == ["tokens", "vocabulary", "counts", "marginals", "als", "vectors", "total"]
    assert lines[-1].startswith("train would reject this job. A budget of 400 MB")
    assert not run.exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dim": 600}, "--dim 600 is more than"),
        ({"min_count": 10**6}, "--min-count 1000000"),
        ({"method": "walk", "epochs": 2}, "does not use --epochs"),
    ],
)
def test_invalid_settings_are_rejected(corpus, settings, message):
    with pytest.raises(InputError, match=message):
        plan(corpus, **settings)


@pytest.mark.parametrize(("text", "message"), [(b"caf\xe9 ", "not utf-8"), (b" \n", "empty")])
def test_unreadable_text_is_rejected(tmp_path, text, message):
    (tmp_path / "text.txt").write_bytes(text)
    with pytest.raises(InputError, match=message):
        plan(tmp_path)


def test_profile_is_planned_without_starting_a_cluster(corpus, tmp_path):
    profile_path = tmp_path / "profile.yaml"
    profile_path.write_text("kind: local\nworkers: 3\nthreads: 2\nmemory: 4GB\n")
    forecast = plan(corpus, cluster=profile_path)
    assert (forecast.threads, forecast.budget_bytes) == (6, 4 * 10**9)


@pytest.mark.slow
def test_external_cluster_is_planned_by_its_workers(corpus):
    cluster_options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "500MB"}
    cluster = LocalCluster(processes=False, dashboard_address="127.0.0.1:0", **cluster_options)
    with cluster, Client(cluster, set_as_default=False) as client:
        forecast = plan(corpus, client=client)
    assert (forecast.threads, forecast.budget_bytes) == (2, 500 * MB)
    assert (
        f"--memory-limit of {forecast.smallest_budget_bytes // MB + 1}MB" in forecast.obstacles[0]
    )


def test_seconds_scale_with_cpu_ratios(corpus, monkeypatch):
    assert min(measure_cpu_ratios()) > 0

    def estimate_als_seconds(ratio):
        monkeypatch.setattr(plan_module, "measure_cpu_ratios", lambda: CpuTimeRatios(*[ratio] * 3))
        return next(
            stage.seconds for stage in plan(corpus, epochs=100).stages if stage.stage == "als"
        )

    assert estimate_als_seconds(3) == pytest.approx(3 * estimate_als_seconds(1), rel=0.01)


def test_speedup_is_limited_by_tasks_that_fit_in_memory():
    job = JobEstimate("job", 100 * MB, part_count=8, seconds=1000)
    idle_bytes = PROCESS_BYTES + 4 * THREAD_BYTES
    large_capacity, small_capacity = (
        ClusterCapacity([(idle_bytes + size * MB, 4)], 4) for size in (1000, 200)
    )
    expected_seconds = 2 * large_capacity.estimate_seconds(job, REFERENCE_RATIOS)
    assert small_capacity.estimate_seconds(job, REFERENCE_RATIOS) == pytest.approx(
        expected_seconds, 0.01
    )
    assert large_capacity.estimate_peak_bytes(job) == idle_bytes + 400 * MB
    assert small_capacity.estimate_peak_bytes(job) == idle_bytes + 200 * MB
