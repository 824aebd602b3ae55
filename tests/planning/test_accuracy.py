"""Compares forecasts with real runs of every method, and with partly finished runs."""

from collections import defaultdict

import pytest

import lexwalk
from lexwalk.api.planning import plan
from lexwalk.execution.context import Context
from lexwalk.graph.cost import Bound
from lexwalk.methods.registry import METHODS
from lexwalk.planning.remaining import RemainingWork
from lexwalk.store.directory import Directory
from lexwalk.store.run import Run
from tests.support import read_files

pytestmark = pytest.mark.slow

CASES = {
    **{method: {"method": method} for method in METHODS},
    "positional als": {"method": "lexvec-als", "positional": True, "window": 3, "vectors": "w+c"},
    "contexts": {"method": "ppmi-svd", "positional": True, "vectors": "w+c", "max_vocab": 333},
    "three steps": {"method": "walk", "walk_weights": "0.6,0.3,0.1"},
    "submatrix": {"method": "walk", "walk_words": 300},
    "walked glove": {"method": "glove", "walk_alpha": 0.5},
}


def get_settings(case):
    epochs = {"epochs": 1} if "epochs" in METHODS[CASES[case]["method"]].settings else {}
    return {"dim": 12, "workers": 2, "memory": "2GB", **epochs, **CASES[case]}


def is_within_factor(forecast, measurement, factor):
    return measurement / factor <= forecast <= measurement * factor


def list_finished_kinds(forecast):
    return [stage.stage for stage in forecast.stages if stage.done == 1]


def get_stage(forecast, kind):
    return next(stage for stage in forecast.stages if stage.stage == kind)


class InjectedError(Exception):
    pass


def inject_failure(monkeypatch, job_name, call_number):
    """Raises `InjectedError` when `job_name` starts for the `call_number`-th time."""
    run_job, started_jobs = Context.run_job, []

    def run_job_or_fail(context, directory, job, **options):
        started_jobs.append(job.name)
        if started_jobs.count(job_name) == call_number:
            raise InjectedError
        return run_job(context, directory, job, **options)

    monkeypatch.setattr(Context, "run_job", run_job_or_fail)


@pytest.mark.parametrize("case", CASES)
def test_forecast_matches_a_real_run(corpus, run, small_blocks, monkeypatch, case):
    settings, disk_samples = get_settings(case), [0]
    requested_bytes, bound_bytes = defaultdict(int), defaultdict(int)
    run_job, remove, estimate_jobs = Context.run_job, Directory.remove, RemainingWork.estimate_jobs

    def record_job(context, directory, job, **options):
        requested_bytes[job.name] = max(requested_bytes[job.name], job.task_bytes)
        return run_job(context, directory, job, **options)

    def record_disk_usage(directory):
        disk_samples.append(Run(run).stages.get_usage()[0])
        remove(directory)

    def record_bounds(work, bound):
        for jobs in estimate_jobs(work, bound):
            for job in (job for _, job in jobs if job.part_count and bound is Bound.UPPER):
                task_bytes = job.task_bytes + max(0, job.optional_bytes)
                bound_bytes[job.name] = max(bound_bytes[job.name], task_bytes)
            yield jobs

    monkeypatch.setattr(RemainingWork, "estimate_jobs", record_bounds)
    forecast = plan(corpus, run, **settings)
    assert not run.exists()
    monkeypatch.setattr(Context, "run_job", record_job)
    monkeypatch.setattr(Directory, "remove", record_disk_usage)
    vectors = lexwalk.train(corpus, run, progress=False, **settings)

    assert forecast.exact == ["cells", "tokens", "vocabulary"]
    assert forecast.tokens == len(corpus.read_text().split())
    assert forecast.vocabulary == len(vectors.words)
    assert forecast.cells == lexwalk.load_counts(run).cells
    disk_bytes, file_count = Run(run).stages.get_usage()
    assert is_within_factor(forecast.disk_bytes, disk_bytes, 1.3)
    assert is_within_factor(forecast.files, file_count, 1.3)
    assert is_within_factor(forecast.peak_disk_bytes, max(disk_bytes, *disk_samples), 1.5)
    # Detects a job whose `task_bytes` differs from its estimate.
    assert not [job for job in requested_bytes if bound_bytes[job] < 0.8 * requested_bytes[job]]
    assert (
        max(requested_bytes.values())
        <= max(bound_bytes.values())
        <= 2 * max(requested_bytes.values())
    )

    final_plan = plan(corpus, run, **settings)
    stored_kinds = sorted(name.split("-")[0] for name in Run(run).stages.read_child_manifests())
    assert sorted(stage.stage for stage in final_plan.stages) == sorted(
        list_finished_kinds(final_plan)
    )
    assert set(list_finished_kinds(final_plan)) == set(stored_kinds)
    assert (
        final_plan.seconds,
        final_plan.memory_bytes,
        final_plan.peak_disk_bytes,
        final_plan.files,
    ) == (0, 0, 0, 0)


def test_finished_stages_are_excluded_from_another_methods_forecast(corpus, run):
    initial_forecast = plan(corpus, method="walk", dim=12)
    lexwalk.train(corpus, run, method="pmi-svd", dim=12, max_vocab=80_000)
    initial_files = read_files(run)
    for source in (corpus, None):
        forecast = plan(source, run, method="walk", dim=12)
        assert list_finished_kinds(forecast) == ["tokens", "vocabulary", "counts", "marginals"]
        remaining_bytes = [
            stage.disk_bytes
            for stage in initial_forecast.stages
            if stage.stage not in list_finished_kinds(forecast)
        ]
        assert forecast.disk_bytes == pytest.approx(sum(remaining_bytes), rel=0.05)
    assert read_files(run) == initial_files
    window_forecast = plan(corpus, run, method="walk", dim=12, window=3)
    assert list_finished_kinds(window_forecast) == ["tokens", "vocabulary"]


def test_deleted_ancestors_of_finished_svd_are_not_planned(corpus, run):
    lexwalk.train(corpus, run, method="walk", dim=12)
    (name,) = Run(run).read_stage_manifests("walk_steps")
    Run(run).get_stage_directory(name).remove()
    forecast = plan(corpus, run, method="walk", dim=12, eigen_weight=0)
    assert [stage.stage for stage in forecast.stages if stage.done < 1] == ["vectors"]


@pytest.mark.parametrize(
    ("method", "job_name", "call_number", "kind", "min_progress", "max_progress"),
    [
        ("lexvec-als", "als", 5, "als", 0.5, 0.5),
        ("glove", "sgd readout", 1, "sgd", 0.9, 0.99),
        ("pmi-svd", "svd product", 4, "svd", 0.2, 0.6),
    ],
)
def test_interrupted_stage_is_planned_by_its_remaining_work(
    corpus, run, monkeypatch, method, job_name, call_number, kind, min_progress, max_progress
):
    initial_plan = get_stage(plan(corpus, method=method, dim=12), kind)
    inject_failure(monkeypatch, job_name, call_number)
    with pytest.raises(InjectedError):
        lexwalk.train(corpus, run, method=method, dim=12)
    resumed_plan = get_stage(plan(corpus, run, method=method, dim=12), kind)
    assert min_progress <= resumed_plan.done <= max_progress
    assert resumed_plan.peak_disk_bytes < initial_plan.peak_disk_bytes
