import re
from collections import Counter

import pytest

import lexwalk
from lexwalk import InputError
from lexwalk.api.planning import plan
from lexwalk.counts import walked
from lexwalk.planning import feasibility
from lexwalk.store.directory import Directory
from lexwalk.store.run import Run
from tests.support import SMALL_BLOCKS, override_layout

LARGE_MODEL = {"positional": True, "window": 8, "dim": 400, "epochs": 1}


def train_model(corpus, run, memory="2GB", **settings):
    return lexwalk.train(corpus, run, workers=2, memory=memory, **settings)


def get_train_error(*arguments, **settings):
    with pytest.raises(InputError) as error:
        train_model(*arguments, **settings)
    return str(error.value)


def parse_suggestion(flag, message):
    return re.findall(rf"{flag} (\d+\w*)", message)[-1]


def list_started_kinds(run):
    return {name.split("-")[0] for name in Run(run).stages.list_children() if "-" in name}


@pytest.mark.slow
def test_rejection_precedes_counting_and_suggests_sufficient_budget(corpus, run):
    with override_layout(chunk_bytes=100_000):
        message = get_train_error(corpus, run, "450MB", **LARGE_MODEL)
        assert list_started_kinds(run) == {"tokens", "vocabulary"}
        assert "later stages" not in message
        forecast = plan(corpus, run, workers=2, memory="450MB", **LARGE_MODEL)
        assert forecast.obstacles == [message]
        assert (
            parse_suggestion("--memory", message) == f"{forecast.smallest_budget_bytes // 10**6}MB"
        )
        assert (
            len(
                train_model(corpus, run, parse_suggestion("--memory", message), **LARGE_MODEL).words
            )
            == 560
        )


@pytest.mark.slow
def test_budget_too_small_for_tokenizing_is_rejected_for_entire_job(corpus, run):
    message = get_train_error(corpus, run, "100MB", **LARGE_MODEL)
    assert not run.exists()
    assert (
        len(train_model(corpus, run, parse_suggestion("--memory", message), **LARGE_MODEL).words)
        == 560
    )


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["dim", "window"])
def test_each_suggested_setting_makes_the_job_fit(corpus, run, setting):
    with override_layout(chunk_bytes=100_000, band_cells=200_000):
        suggested_value = int(
            parse_suggestion(f"--{setting}", get_train_error(corpus, run, "550MB", **LARGE_MODEL))
        )
        assert suggested_value < LARGE_MODEL[setting]
        assert (
            len(train_model(corpus, run, "550MB", **LARGE_MODEL | {setting: suggested_value}).words)
            == 560
        )


@pytest.mark.slow
def test_rejected_job_would_fail_without_the_check(corpus, tmp_path, monkeypatch):
    settings = {**LARGE_MODEL, "window": 4}
    with override_layout(**SMALL_BLOCKS):
        budgets = (f"{size}MB" for size in range(500, 380, -2))
        budget = next(
            memory
            for memory in budgets
            if plan(corpus, memory=memory, workers=2, **settings).obstacles
        )
        monkeypatch.setattr(feasibility, "reject_infeasible", lambda *_: None)
        assert re.search(
            "too small for the .* stage", get_train_error(corpus, tmp_path, budget, **settings)
        )


@pytest.mark.slow
def test_job_within_its_upper_bounds_is_not_sampled(corpus, run, monkeypatch):
    monkeypatch.delattr(feasibility, "estimate_statistics")
    assert len(train_model(corpus, run, dim=12).words) == 560


@pytest.mark.slow
def test_check_reads_each_matrix_manifest_once(corpus, run, monkeypatch):
    read_manifest, may_exceed_limits = Directory.read_manifest, feasibility.may_exceed_limits
    read_counts = []

    def record_read(directory):
        read_counts[-1][directory.path.name.split("-")[0]] += 1
        return read_manifest(directory)

    def count_reads(*arguments):
        read_counts.append(Counter())
        with monkeypatch.context() as patch:
            patch.setattr(Directory, "read_manifest", record_read)
            return may_exceed_limits(*arguments)

    monkeypatch.setattr(feasibility, "may_exceed_limits", count_reads)
    train_model(corpus, run, method="walk", walk_words=300, dim=12)
    assert [(counts["counts"], counts["walked"]) for counts in read_counts] == [(1, 1), (1, 1)]


@pytest.mark.slow
def test_insufficient_disk_is_rejected_before_counting(corpus, run, monkeypatch):
    settings = {"dim": 300, "epochs": 1}
    required_bytes = plan(corpus, **settings).peak_disk_bytes
    monkeypatch.setattr(Directory, "get_free_bytes", lambda _: required_bytes // 2)
    message = get_train_error(corpus, run, **settings)
    assert list_started_kinds(run) == {"tokens", "vocabulary"}
    assert "larger disk" in message and int(parse_suggestion("--dim", message)) < 300
    monkeypatch.setattr(Directory, "get_free_bytes", lambda _: required_bytes * 0.9)
    assert len(train_model(corpus, run, **settings).words) == 560


def test_oversized_walk_is_rejected_before_counting(corpus, run, monkeypatch):
    monkeypatch.setattr(walked, "_MAX_CELLS", 100**2)
    assert "--walk-words 100 " in get_train_error(
        corpus, run, method="walk", walk_words=300, dim=12
    )
    assert list_started_kinds(run) == {"tokens", "vocabulary"}
