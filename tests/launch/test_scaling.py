"""The autoscaler's rules, tested with a fake launcher and a fake clock."""

import itertools
from types import SimpleNamespace

import pytest

from lexwalk import InputError, LexwalkError
from lexwalk.launch import autoscaler
from lexwalk.launch.launcher import RETIRING_TOPIC, ScalingPolicy


class FakeLauncher:
    label = "on a fake host"
    policy = ScalingPolicy(1, 4, max_pending=4, initial_attempts=3, idle_timeout=300)

    def __init__(self):
        self.now, self.job_limit = 0, 100
        self.jobs, self.exits = [], {}

    def create_group(self):
        self.tracker = autoscaler.WorkerTrackerPlugin()
        self.group = autoscaler.WorkerGroup(self, self.tracker, itertools.count())

    def start_worker(self, name):
        if len(self.jobs) >= self.job_limit:
            raise InputError("Too many jobs.")
        self.jobs.append(name)

    def stop_worker(self, name):
        self.jobs.remove(name)
        return "Stopped."

    def reap_workers(self):
        exits, self.exits = self.exits, {}
        return exits

    def register_workers(self, *names):
        scheduler = SimpleNamespace(workers={name: SimpleNamespace(name=name) for name in names})
        for name in names:
            self.tracker.add_worker(scheduler, name)

    def crash_workers(self):
        self.exits, self.jobs = dict.fromkeys(self.jobs, "Crashed."), []

    def advance_clock(self, seconds):
        """Returns the jobs after reconciliation."""
        self.now += seconds
        while self.group.reconcile_workers():
            pass
        return self.jobs


@pytest.fixture
def launcher(monkeypatch):
    launcher = FakeLauncher()
    monkeypatch.setattr(autoscaler, "time", SimpleNamespace(monotonic=lambda: launcher.now))
    launcher.create_group()
    return launcher


def get_worker_names(*ids):
    return [f"worker-{worker_id}" for worker_id in ids]


def test_any_task_scales_up_and_idle_timeout_scales_down(launcher):
    assert len(launcher.advance_clock(0)) == 4
    assert len(launcher.advance_clock(9000)) == 4  # All still pending.
    launcher.register_workers("worker-2")
    launcher.tracker.transition("task", "waiting", "processing")
    assert len(launcher.advance_clock(9000)) == 4
    launcher.tracker.transition("task", "processing", "memory")
    assert len(launcher.advance_clock(200)) == 4
    assert launcher.advance_clock(200) == ["worker-2"]
    launcher.tracker.transition("next", "released", "waiting")
    assert len(launcher.advance_clock(1)) == 4


def test_retiring_worker_is_replaced_without_being_stopped(launcher, caplog):
    launcher.register_workers(*launcher.advance_clock(0))
    launcher.tracker.log_event(RETIRING_TOPIC, "worker-1")
    assert launcher.advance_clock(1) == get_worker_names(0, 1, 2, 3, 4)
    launcher.tracker.remove_worker(None, "worker-3")
    assert launcher.advance_clock(1) == get_worker_names(0, 1, 2, 4, 5)
    assert caplog.text.count("lost worker") == 1


def test_job_limit_warns_once_and_is_not_fatal(launcher, caplog):
    launcher.job_limit = 2
    for _ in range(50):
        assert len(launcher.advance_clock(100)) == 2
    assert not launcher.group.get_fatal_error()
    assert caplog.text.count("Too many jobs") == 1


def test_rejected_first_job_is_fatal(launcher):
    launcher.job_limit = 0
    launcher.advance_clock(0)
    assert isinstance(launcher.group.get_fatal_error(), InputError)


def test_worker_is_stopped_after_join_timeout(launcher):
    launcher.policy = ScalingPolicy(1, 1, max_pending=1, initial_attempts=1, join_timeout=600)
    launcher.create_group()
    assert launcher.advance_clock(0) == launcher.advance_clock(500) == ["worker-0"]
    assert launcher.advance_clock(200) == []
    assert "stopped after 600 s" in str(launcher.group.get_fatal_error())


def test_failures_after_a_successful_join_are_retried_for_minutes(launcher):
    launcher.register_workers(*launcher.advance_clock(0))
    launcher.advance_clock(0)
    while not launcher.group.get_fatal_error():
        launcher.crash_workers()
        launcher.advance_clock(1)
    assert isinstance(launcher.group.get_fatal_error(), LexwalkError)
    assert 300 < launcher.now < 1200
    launcher.register_workers(*launcher.advance_clock(60))
    launcher.advance_clock(0)
    assert not launcher.group.get_fatal_error()
