"""Progress reporting: one status record for the terminal, the dashboard and `lexwalk status`."""

import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from lexwalk.formatting import escape_controls, format_stage

_PRINT_INTERVAL_SECONDS = 10
_MAX_MESSAGE_COUNT = 6
ProgressCallback = Callable[[float], None]


@dataclass
class StageProgress:
    """The rate excludes work that an earlier command completed."""

    name: str
    total: float
    unit: str
    detail: str = ""
    losses: list[tuple[float, float]] = field(default_factory=list)  # Pairs of epoch and loss.
    state: str = "running"
    done: float = 0.0
    initial_done_count: float | None = None  # The first value of `done`.
    step_range: tuple[float, float] = (0.0, 0.0)  # The current step's start and size.
    start_time: float = field(default_factory=lambda: monotonic())
    end_time: float | None = None

    def update_done(self, done: float) -> None:
        if self.initial_done_count is None:
            self.initial_done_count = done
        self.done = max(self.done, done)

    @contextmanager
    def enter_step(self, size: float) -> Iterator[None]:
        """A quiet job inside the block advances `done` by `size`."""
        self.step_range = self.done, size
        yield
        self.step_range = 0.0, 0.0

    def get_status(self) -> dict[str, Any]:
        seconds = max((self.end_time or monotonic()) - self.start_time, 1e-6)
        rate = (self.done - (self.initial_done_count or 0)) / seconds
        has_estimate = rate and self.state == "running"
        return {
            "name": self.name,
            "state": self.state,
            "share": min(1.0, self.done / self.total) if self.total else 1.0,
            "resumed_at": (self.initial_done_count or 0) / (self.total or 1),
            "rate": rate,
            "unit": self.unit,
            "seconds": seconds,
            "seconds_left": max(0, self.total - self.done) / rate if has_estimate else None,
            "detail": self.detail,
            "losses": [list(point) for point in self.losses],
        }


class ProgressReporter:
    """Writes progress to standard error: bars on a terminal, lines elsewhere."""

    def __init__(self, enabled: bool) -> None:
        self._is_enabled = enabled
        self._stages: dict[str, StageProgress] = {}
        self._active_stages: list[tuple[StageProgress, ProgressCallback]] = []
        self._messages: deque[str] = deque(maxlen=_MAX_MESSAGE_COUNT)
        timestamps = dict.fromkeys(("started", "progressed"), time.time())
        self.command_status: dict[str, Any] = {"state": "running", **timestamps}

    def get_status(self) -> dict[str, Any]:
        """Iterates over copies, because other threads call it."""
        stages = [stage.get_status() for stage in self._stages.copy().values()]
        return {**self.command_status, "stages": stages, "notes": list(self._messages.copy())}

    def start_job(self, job: str) -> None:
        """Resets the stage list for the next model of a workflow."""
        self._stages = {}
        self.command_status |= {"job": job, "progressed": time.time()}

    def log_message(self, message: str) -> None:
        self._messages.append(message)
        self._print_line(message)

    def log_reuse(self, stage: str) -> None:
        self._stages.setdefault(stage, StageProgress(stage, 0, "", state="reused"))
        self._print_line(f"{stage}: reused")

    def record_progress(self) -> None:
        self.command_status["progressed"] = time.time()

    def update_step(self, fraction: float) -> None:
        """Reports that `fraction` of the innermost stage's current step is complete."""
        for stage, update_progress in self._active_stages[-1:]:
            start, size = stage.step_range
            update_progress(max(stage.done, start + size * fraction))

    @contextmanager
    def track_stage(self, stage: StageProgress) -> Iterator[ProgressCallback]:
        last_print_time = monotonic()

        def update_progress(done: float) -> None:
            nonlocal last_print_time
            stage.update_done(done)
            if draw_bar:
                draw_bar(stage.get_status())
            elif monotonic() - last_print_time > _PRINT_INTERVAL_SECONDS:
                last_print_time = monotonic()
                self._print_line(f"{stage.name}: {format_stage(stage.get_status())}")

        with ExitStack() as cleanup:
            has_bar = self._is_enabled and sys.stderr.isatty()
            draw_bar = _open_bar(stage.name, cleanup) if has_bar else None
            self._stages[stage.name], final_state = stage, "unfinished"
            self._active_stages.append((stage, update_progress))
            try:
                yield update_progress
                final_state = "finished"
            finally:
                self._active_stages.pop()
                stage.state, stage.end_time = final_state, monotonic()
        self._print_line(f"{stage.name}: {format_stage(stage.get_status())}")

    def _print_line(self, message: str) -> None:
        if self._is_enabled:
            print(escape_controls(message), file=sys.stderr, flush=True)


def _open_bar(name: str, cleanup: ExitStack) -> Callable[[dict[str, Any]], None]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    columns = ("{task.description}", BarColumn(30), "{task.fields[text]}")
    bars = cleanup.enter_context(Progress(*columns, console=Console(stderr=True), transient=True))
    bar = bars.add_task(name, total=1, text="")
    return lambda status: bars.update(bar, completed=status["share"], text=format_stage(status))
