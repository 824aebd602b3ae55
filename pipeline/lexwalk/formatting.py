"""Formats progress records and untrusted strings for display."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

_JOINERS = "\u200c\u200d"  # Part of the spelling of Persian and Indic words.


def escape_controls(text: str) -> str:
    """A corpus or a stored record must not be able to send control sequences to the terminal."""
    return "".join(c if c.isprintable() or c in _JOINERS else ascii(c)[1:-1] for c in text)


def format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(max(0, seconds))))


def format_amount(amount: float) -> str:
    for suffix in ("", "k", "M", "G"):
        if amount < 999.5:
            return f"{amount:.3g}{suffix}"
        amount /= 1000
    return f"{amount:.3g}T"


def format_stage(stage: Mapping[str, Any]) -> str:
    if stage["state"] == "reused":
        return "reused"
    fields = [f"{stage['share']:.0%}", f"{format_amount(stage['rate'])} {stage['unit']}/s"]
    if stage["state"] == "finished":
        fields.append(f"took {stage['seconds']:.1f} s")
    elif stage["seconds_left"] is not None:
        fields.append(f"{format_duration(stage['seconds_left'])} left")
    if stage["resumed_at"]:
        fields.append(f"resumed at {stage['resumed_at']:.0%}")
    if stage["losses"]:
        fields.append(f"loss {stage['losses'][-1][1]:.5g}")
    return ", ".join(filter(None, [*fields, stage["detail"]]))
