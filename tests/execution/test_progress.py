import io
import sys

from lexwalk.execution import progress
from lexwalk.execution.progress import ProgressReporter, StageProgress


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


def test_rate_and_remaining_time_exclude_resumed_work(monkeypatch, capsys):
    now = 0.0
    monkeypatch.setattr(progress, "monotonic", lambda: now)
    with ProgressReporter(True).track_stage(
        StageProgress("counts", 10_000_000, "tokens")
    ) as callback:
        callback(5_000_000)
        now = 20.0
        callback(6_000_000)
    assert capsys.readouterr().err.splitlines() == [
        "counts: 60%, 50k tokens/s, 0:01:20 left, resumed at 50%",
        "counts: 60%, 50k tokens/s, took 20.0 s, resumed at 50%",
    ]


def test_progress_bar_is_drawn_on_a_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := FakeTerminal())
    with ProgressReporter(True).track_stage(StageProgress("counts", 10, "tokens")) as callback:
        callback(0)
        callback(5)
    assert "━" in terminal.getvalue()
    assert "left" in terminal.getvalue()
