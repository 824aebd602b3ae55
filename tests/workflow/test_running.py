"""`lexwalk run`: stage reuse, model replacement and early validation."""

import csv
import gc
import shutil
import sys
import tracemalloc
from collections import Counter
from functools import partial

import fsspec
import numpy as np
import pytest

import lexwalk
from lexwalk.execution.cluster import ClusterOptions
from lexwalk.execution.context import open_context
from lexwalk.execution.jobs import Job, Part
from lexwalk.graph import builder
from lexwalk.store.leases import read_latest_lease
from lexwalk.store.run import Run
from tests.processes import wait_until
from tests.support import override_layout, read_files
from tests.workflow.support import write_test_sets, write_workflow

SWEEP_TEMPLATE = "models:\n- method: walk\n  walk_alpha: {}\n  dim: {}\n"


@pytest.fixture
def built_kinds(monkeypatch):
    """Counts the stages that are built instead of reused, by kind."""
    kinds, measure_stage = Counter(), builder.measure_stage

    def record_build(context, stage):
        kinds[stage.kind] += 1
        return measure_stage(context, stage)

    monkeypatch.setattr(builder, "measure_stage", record_build)
    return kinds


@pytest.fixture
def run_workflow(corpus, run, tmp_path, cli):
    def run_workflow_text(text, *flags, name="study.yaml"):
        return cli("run", write_workflow(tmp_path, text, name), corpus, "-o", run, *flags)

    return run_workflow_text


def read_reported_models(run):
    with (run / "report/tables/models.csv").open(encoding="utf-8-sig") as file:
        return [row["model"] for row in csv.DictReader(file)]


@pytest.mark.slow
def test_sweep_builds_only_the_missing_stages(run_workflow, built_kinds, run):
    def run_sweep(alphas, dims):
        built_kinds.clear()
        status, _, stderr = run_workflow(SWEEP_TEMPLATE.format(alphas, dims), "--no-report")
        assert status == 0
        return dict(built_kinds), stderr.count("Dashboard:")

    shared_kinds = dict.fromkeys(
        ("tokens", "vocabulary", "counts", "marginals", "tiles", "walk_steps"), 1
    )
    assert run_sweep([0.8, 0.5], [4, 16]) == (
        {**shared_kinds, "walk_pmi": 2, "svd": 2, "vectors": 4},
        1,
    )
    assert read_latest_lease(Run(run)).directory.path.name == "1"
    assert run_sweep([0.8, 0.5, 0.2], [4, 16]) == ({"walk_pmi": 1, "svd": 1, "vectors": 2}, 1)
    assert run_sweep([0.8, 0.5, 0.2], [4, 8, 16]) == ({"vectors": 3}, 1)
    assert run_sweep([0.8, 0.5, 0.2], [4, 8]) == ({}, 0)
    small_array, large_array = (
        lexwalk.load(run, f"walk-walk_alpha=0.5-dim={dim}").array for dim in (4, 16)
    )
    np.testing.assert_array_equal(small_array, large_array[:, :4])


@pytest.mark.slow
def test_workflow_model_equals_that_of_train(run_workflow, corpus, run, tmp_path):
    run_workflow("settings: {dim: 8, epochs: 1}\nmodels: [lexvec, pmi-svd]", "--no-report")
    for method, settings in (("lexvec", {"epochs": 1}), ("pmi-svd", {})):
        expected = lexwalk.train(corpus, tmp_path / method, method=method, dim=8, **settings)
        np.testing.assert_array_equal(lexwalk.load(run, method).array, expected.array)
    assert (
        "finished"
        in run_workflow("settings: {dim: 8, epochs: 1}\nmodels: [lexvec]", "--dry-run")[1]
    )


@pytest.mark.slow
def test_edited_workflow_replaces_its_models_and_scores(run_workflow, run, tmp_path, cli):
    data_directory = write_test_sets(tmp_path / "sets")
    text = "data: sets\nsettings: {{dim: {}}}\nmodels: {}"
    assert run_workflow(text.format(2, "[pmi-svd, ppmi-svd]"))[0] == 0
    status, output, stderr = run_workflow(text.format(12, "[pmi-svd]"))
    assert status == 0 and str(run / "report" / "report.html") in output
    assert "pmi-svd (replacing the one made with --dim 2)" in stderr
    assert "no longer lists them (--all shows them): ppmi-svd" in stderr
    assert read_reported_models(run) == ["pmi-svd"]
    assert not (run / "report/tables/differences.csv").exists()
    with (run / "report/tables/scores.csv").open(encoding="utf-8-sig") as file:
        reported_score = float(
            next(row for row in csv.DictReader(file) if row["dataset"] == "topics")["score"]
        )
    expected = lexwalk.evaluate(run, data_directory / "topics.txt", "pmi-svd")[0]["score"]
    assert reported_score == pytest.approx(expected, abs=1e-6)
    assert cli("report", run, "--all")[0] == 0
    assert read_reported_models(run) == ["pmi-svd", "ppmi-svd"]


@pytest.mark.slow
def test_foreign_model_is_replaced_only_with_overwrite(run_workflow, corpus, run):
    text = "models:\n- {{name: first, dim: 4, epochs: 1}}\n- {{method: pmi-svd, dim: {}}}"
    lexwalk.train(corpus, run, method="pmi-svd", dim=4)
    original_files = read_files(run)
    status, _, stderr = run_workflow(text.format(6), "--no-report")
    assert status == 2 and "line 3" in stderr and "outside this workflow with --dim 4" in stderr
    assert read_files(run) == original_files
    assert run_workflow(text.format(6), "--no-report", "--overwrite")[0] == 0
    assert run_workflow(text.format(8), "--no-report", name="another.yaml")[0] == 2
    assert lexwalk.load(run, "pmi-svd").array.shape[1] == 6


@pytest.mark.slow
def test_failure_keeps_finished_models_and_hides_stale_ones(
    run_workflow, run, built_kinds, cli, tmp_path
):
    write_test_sets(tmp_path / "sets")
    text = "data: sets\nmodels:\n- {{method: pmi-svd, dim: 4}}\n- {{method: ppmi-svd, dim: {}}}"
    run_workflow(text.format(4), "--no-report")
    status, _, stderr = run_workflow(text.format(9999))
    assert status == 2 and "line 4, model ppmi-svd: --dim 9999 is more than" in stderr
    assert lexwalk.status(run)["state"] == "failed"
    assert "has not finished them: ppmi-svd" in cli("report", run)[2]
    assert read_reported_models(run) == ["pmi-svd"]
    built_kinds.clear()
    assert run_workflow(text.format(4), "--no-report")[0] == 0 and not built_kinds


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data: missing\nmodels: [walk]", "line 1: "),
        ("data: sets\nmodels: [walk, {method: glove, x_max: 0}]", "x_max must be at least 1"),
        ("corpora: {a: x, b: y}\nmodels: [walk]", "several corpora"),
        (
            "data: sets\nmodels: [walk]\nreport:\n"
            "  published: {source: x, tests: Gogle 3cosadd, scores: {walk: 0.5}}",
            "line 4: there is no test 'Gogle 3cosadd'. The nearest is 'Google 3cosadd'",
        ),
    ],
)
def test_invalid_workflow_creates_no_run(run_workflow, run, tmp_path, text, message):
    write_test_sets(tmp_path / "sets")
    status, _, stderr = run_workflow(text)
    assert status == 2 and message in stderr
    assert not run.exists()


def test_missing_libraries_are_reported_before_training(run_workflow, run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    status, _, stderr = run_workflow("models: [walk]")
    assert status == 2 and "run: pip install matplotlib" in stderr
    assert not run.exists()


@pytest.mark.slow
def test_paths_are_relative_to_the_workflow_file(corpus, tmp_path, cli, monkeypatch):
    (directory := tmp_path / "directory").mkdir()
    monkeypatch.chdir(tmp_path)
    text = "corpora: {all: all.txt, half: half.txt}\nrun: out\nmodels: {method: pmi-svd, dim: 4}"
    workflow_path = write_workflow(directory, text).relative_to(tmp_path)
    (directory / "all.txt").write_text(corpus.read_text())
    status, _, stderr = cli("run", workflow_path, "--no-report")
    assert status == 2 and "line 1" in stderr and str(directory / "half.txt") in stderr
    (directory / "half.txt").write_text(corpus.read_text()[:20_000])
    assert cli("run", workflow_path, "--no-report")[0] == 0
    word_counts = [
        len(lexwalk.load(directory / "out", f"pmi-svd-{name}")) for name in ("all", "half")
    ]
    assert word_counts[0] > word_counts[1]


@pytest.mark.slow
def test_report_is_written_to_an_object_store(corpus, tmp_path):
    workflow_path = write_workflow(tmp_path, "models: {method: pmi-svd, dim: 4}")
    url = f"memory://{tmp_path.name}/run"
    result = lexwalk.run_workflow(
        workflow_path, corpus, url, data=write_test_sets(tmp_path / "sets")
    )
    assert result.report.startswith("memory://")
    with fsspec.open(result.report) as page:
        assert b"Word similarity" in page.read()


@pytest.mark.slow
def test_detached_workflow_reports_status_and_stops(processes, corpus, run, tmp_path):
    text = f"run: {run}\nsettings: {{dim: 8}}\nmodels: [pmi-svd, {{name: long, epochs: 2000}}]"
    processes.start_lexwalk(
        "run", write_workflow(tmp_path, text), corpus, "--no-report", "--detach"
    ).wait_for_output("Running in the background")
    try:
        wait_until(lambda: lexwalk.status(run)["stage"] == "als")
        status = lexwalk.status(run)
        assert (status["job"], status["models"]) == ("run study: long, model 2 of 2", ["pmi-svd"])
        assert "svd" not in [stage["name"] for stage in status["stages"]]
    finally:
        assert lexwalk.stop(run)
    assert lexwalk.status(run)["state"] == "stopped"


@pytest.mark.slow
def test_workflow_runs_on_an_external_scheduler(processes, corpus, run, tmp_path):
    address = processes.start_scheduler().address
    processes.start_workers(address, 1)
    workflow_path = write_workflow(tmp_path, "settings: {dim: 8}\nmodels: [pmi-svd, walk]")
    command = processes.start_lexwalk(
        "run", workflow_path, corpus, "-o", run, "--no-report", "--scheduler", address
    )
    command.wait_for_output("Models in .*: pmi-svd, walk")
    store = Run(run)
    vectors_directory = store.stages / (store.models / "pmi-svd").read_manifest()["vectors"]
    assert (
        max(entry["worker_peak_bytes"] for entry in vectors_directory.read_manifest()["history"])
        > 10**7
    )


@pytest.mark.slow
def test_completed_tasks_are_garbage_collected(run):
    task_bytes, job_count = 10**6, 60
    with open_context(Run(run), ClusterOptions(workers=1), False) as context:

        def run_job(index):
            part = Part(partial(lambda *_: None, bytes(task_bytes)))
            context.run_job(context.run.stages / index, Job("test", [part], 0))

        run_job(0)
        tracemalloc.start()
        try:
            for index in range(1, job_count):
                run_job(index)
            gc.collect()
            retained_bytes, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert retained_bytes < task_bytes * job_count / 3


def test_corpus_argument_may_follow_the_flags(corpus, run, tmp_path, cli):
    workflow_path = write_workflow(tmp_path, "models: [walk]")
    assert "walk" in cli("run", workflow_path, "-o", run, "--dry-run", "--no-report", corpus)[1]
    assert "has no corpus" in cli("run", workflow_path, "-o", run)[2]
    assert not run.exists()


@pytest.mark.slow
def test_workflow_does_not_take_ownership_of_an_existing_model(run_workflow, corpus, run):
    lexwalk.train(corpus, run, method="pmi-svd", dim=6)
    assert run_workflow("models:\n- {method: pmi-svd, dim: 6, svd_dim: 0}\n", "--no-report")[0] == 0
    status, _, stderr = run_workflow("models:\n- {method: pmi-svd, dim: 4}\n", "--no-report")
    assert (status, "made outside this workflow" in stderr) == (2, True)


@pytest.mark.slow
def test_workflow_keeps_ownership_of_a_repaired_model(run_workflow, run):
    text = "models: {{method: pmi-svd, dim: {}}}"
    assert run_workflow(text.format(4), "--no-report")[0] == 0
    shutil.rmtree(*run.glob("stages/vectors-*"))
    with override_layout(merge_fan_in=5):  # The repaired vectors get another key.
        assert run_workflow(text.format(4), "--no-report")[0] == 0
    assert run_workflow(text.format(6), "--no-report")[0] == 0


@pytest.mark.slow
def test_other_corpus_replaces_no_model_without_overwrite(run_workflow, cli, corpus, run, tmp_path):
    assert run_workflow("models:\n- {method: pmi-svd, dim: 4}\n", "--no-report")[0] == 0
    (other_corpus := tmp_path / "other.txt").write_text(corpus.read_text()[:50_000])
    status, _, stderr = cli("run", tmp_path / "study.yaml", other_corpus, "-o", run, "--no-report")
    assert (status, "another corpus" in stderr) == (2, True)


@pytest.mark.slow
def test_report_does_not_overwrite_user_files(corpus, run, tmp_path):
    lexwalk.train(corpus, run, method="pmi-svd", dim=4)
    user_files = [run / "scores/december/user.json", tmp_path / "paper/tables/models.csv"]
    for path in user_files:
        path.parent.mkdir(parents=True)
        path.write_text("user data")
    with pytest.raises(lexwalk.InputError, match="not from an earlier report"):
        lexwalk.write_report(run, tmp_path / "paper", data=write_test_sets(tmp_path))
    assert [path.read_text() for path in user_files] == ["user data"] * 2
