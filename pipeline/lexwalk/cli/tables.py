"""Prints results as aligned text or as JSON."""

import json
from collections.abc import Container, Mapping, Sequence
from typing import TYPE_CHECKING

from lexwalk.formatting import escape_controls, format_amount
from lexwalk.methods.registry import METHODS
from lexwalk.settings.fields import format_option

if TYPE_CHECKING:
    from lexwalk.planning.plan import Plan, ResourceEstimate

_PLAN_HEADINGS = ["stage", "time", "memory", "final disk", "peak disk", "files", "peak files", ""]


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1))


def print_neighbours(results: Mapping[str, Sequence[tuple[str, float]]]) -> None:
    for query, neighbours in results.items():
        print(escape_controls(query))
        print_table([["", word, f"{similarity:.3f}"] for word, similarity in neighbours])


def print_table(rows: Sequence[Sequence[str]], right_aligned: Container[int] = ()) -> None:
    columns = []
    for index, column in enumerate(zip(*rows, strict=True)):
        cells = list(map(escape_controls, column))
        pad, width = str.rjust if index in right_aligned else str.ljust, max(map(len, cells))
        columns.append([pad(cell, width) for cell in cells])
    for row in zip(*columns, strict=True):
        print("  ".join(row).rstrip())


def print_plan_table(plan: "Plan") -> None:
    rows = [_PLAN_HEADINGS]
    for stage in plan.stages:
        if stage.done == 1:
            rows.append([stage.stage, *"-" * 6, "stored"])
        else:
            progress = f"{stage.done:.0%} stored" if stage.done else ""
            rows.append([stage.stage, *_format_resources(stage), progress])
    print(*_describe_job(plan), "", sep="\n")
    print_table([*rows, ["total", *_format_resources(plan), ""]], right_aligned=range(1, 7))
    print("", *_format_summary(plan), sep="\n")


def _describe_job(plan: "Plan") -> list[str]:
    sizes = []
    for name, unit in {"tokens": "tokens", "vocabulary": "words", "cells": "cells"}.items():
        size = getattr(plan, name)
        amount = f"{size:,}" if name in plan.exact else f"about {float(f'{size:.3g}'):,.0f}"
        sizes.append(f"{amount} {unit}")
    lines = [f"{plan.method}: {', '.join(sizes)}"]
    if names := METHODS[plan.method].get_size_dependent_defaults(plan.tokens):
        options = " ".join(format_option(name, plan.settings[name]) for name in names)
        lines.append(f"With {options}")
    return lines


def _format_resources(estimate: "ResourceEstimate") -> list[str]:
    units = {"days": 86_400, "h": 3600, "min": 60, "s": 1}
    unit = next((unit for unit in units if estimate.seconds >= 2 * units[unit]), "s")
    sizes = (estimate.memory_bytes, estimate.disk_bytes, estimate.peak_disk_bytes)
    cells = [f"{estimate.seconds / units[unit]:,.1f} {unit}"]
    cells += [f"{format_amount(size)}B" for size in sizes]
    return [*cells, f"{estimate.files:,}", f"{estimate.peak_files:,}"]


def _format_summary(plan: "Plan") -> list[str]:
    if all(stage.done == 1 for stage in plan.stages):
        return ["The run already contains this model."]
    budget, min_mb = format_amount(plan.budget_bytes), -(-plan.smallest_budget_bytes // 10**6)
    lines = [f"Threads: {plan.threads}. Memory budget: {budget}B. Minimum safe budget: {min_mb}MB."]
    if plan.free_disk_bytes is not None:
        lines.append(f"Free disk: {format_amount(plan.free_disk_bytes)}B.")
    return lines + [f"train would reject this job. {reason}" for reason in plan.obstacles]
