"""Sections from the stage histories: singular values, losses, time and memory."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from lexwalk.report import drawing
from lexwalk.report.content import Section, Table, Value
from lexwalk.report.rows import Models
from lexwalk.store.directory import Manifest

Curves = dict[str, list[float]]
_MB = 10**6
_PEAK_KEYS = ("peak_bytes", "worker_peak_bytes")
_MAX_BARS = 100
_MAX_LEGEND_ENTRIES = 12


def _find_entries(models: Models, key: str) -> list[Manifest]:
    """One entry per stage that recorded `key`. `model` is the first model that depends on it."""
    entries: dict[str, Manifest] = {}
    for model, record in models.items():
        for entry in record["history"]:
            if key in entry:
                entries.setdefault(entry["stage"], entry | {"model": model})
    return list(entries.values())


def build_curve_sections(models: Models) -> Iterator[Section]:
    """The singular values, as in the walk paper's Figure 3, and the training losses."""
    entries = _find_entries(models, "singular_values")
    if spectra := {entry["model"]: entry["singular_values"] for entry in entries}:
        rank = max(map(len, spectra.values()))  # Fractions are comparable only at equal rank.
        curves = {model: values for model, values in spectra.items() if len(values) == rank}
        caption = f"Each SVD of rank {rank}: its singular values as fractions of their sum"
        chart = drawing.render_chart("spectrum", caption, _draw_spectra, curves)
        cells = [
            [model, index, value, value / total]
            for model, values in spectra.items()
            if (total := sum(values))
            for index, value in enumerate(values, 1)
        ]
        columns = ["model", "index", "singular value", "share"]
        table = Table("spectrum", "Every SVD", columns, cells, "csv-only")
        yield Section("Spectrum", "", [chart], [table])
    losses: dict[str, Curves] = defaultdict(dict)
    cells = []
    for entry in _find_entries(models, "losses"):
        losses[models[entry["model"]]["settings"]["method"]][entry["model"]] = entry["losses"]
        cells += [[entry["model"], epoch, loss] for epoch, loss in enumerate(entry["losses"], 1)]
    if cells:
        chart = drawing.render_chart("losses", "Training loss by epoch", _draw_losses, losses)
        table = Table("losses", "Every loss", ["model", "epoch", "loss"], cells, "csv-only")
        yield Section("Losses", "Loss scales differ by method and context type.", [chart], [table])


def _draw_spectra(figure: Figure, spectra: Curves) -> None:
    panels = drawing.add_panels(figure, 2)
    for axes, xlabel in zip(panels, ("index", "index, on a log scale"), strict=True):
        for index, (model, values) in enumerate(spectra.items()):
            fractions = np.trim_zeros(np.divide(values, sum(values)), "b")
            style = drawing.get_line_style(index)
            axes.plot(range(1, len(fractions) + 1), fractions, label=model, **style)
        axes.set(xlabel=xlabel, ylabel="fraction of the sum")
        drawing.set_log_scale(axes, "y")
    drawing.set_log_scale(panels[1], "x")
    drawing.add_legend(figure)


def _draw_losses(figure: Figure, losses: dict[str, Curves]) -> None:
    for axes, method in zip(drawing.add_panels(figure, len(losses)), losses, strict=True):
        for index, (model, values) in enumerate(losses[method].items()):
            epochs = range(1, len(values) + 1)
            axes.plot(epochs, values, marker=".", label=model, **drawing.get_line_style(index))
        axes.set(title=method, xlabel="epoch", ylabel="loss")
        axes.locator_params(axis="x", integer=True)
        if len(losses[method]) <= _MAX_LEGEND_ENTRIES:
            axes.legend(fontsize="x-small")


def build_cost_section(models: Models) -> Section:
    title = "Time and memory"
    if not (entries := _find_entries(models, "seconds")):
        return Section(title, "These models were trained before Lexwalk recorded these metrics.")
    text = (
        "A stage is attributed to its first dependent model. CPU time and memory are the client's, "
        "including the embedded cluster's workers. A resumed stage reports its last attempt only."
    )
    entries_by_kind = defaultdict(list)
    for entry in entries:
        entries_by_kind[entry["stage"].rpartition("-")[0]].append(entry)
    totals = [
        [kind, len(group), *_aggregate_costs(group)] for kind, group in entries_by_kind.items()
    ]
    stages = [
        [
            entry["model"],
            entry["stage"],
            *_aggregate_costs([entry]),
            "yes" if entry["resumed"] else "no",
        ]
        for entry in entries
    ]
    columns = ["seconds", "CPU seconds", "peak MB", "largest worker's peak MB"]
    tables = [
        Table("stage-totals", "By kind of stage", ["stage", "made", *columns], totals),
        Table("stages", "Each stage", ["model", "stage", *columns, "resumed"], stages, "collapsed"),
    ]
    names = list(dict.fromkeys(entry["model"] for entry in entries))[:_MAX_BARS]
    chart = drawing.render_chart(
        "costs", "Cost added by each model", _draw_costs, names, entries_by_kind
    )
    return Section(title, text, [chart], tables)


def _aggregate_costs(entries: list[Manifest]) -> list[Value]:
    times = (round(sum(entry[key] for entry in entries), 3) for key in ("seconds", "cpu_seconds"))
    peaks = (max(entry[key] for entry in entries) for key in _PEAK_KEYS)
    return [*times, *(round(peak / _MB) or None for peak in peaks)]


def _draw_costs(
    figure: Figure, models: list[str], entries_by_kind: dict[str, list[Manifest]]
) -> None:
    figure.set_size_inches(drawing.WIDTH, 1.6 + 0.2 * len(models))
    time_axes, memory_axes = figure.subplots(1, 2, sharey=True, width_ratios=[3, 1])
    y, totals = np.arange(len(models)), np.zeros(len(models))
    for index, (kind, entries) in enumerate(entries_by_kind.items()):
        seconds = [
            sum(entry["seconds"] for entry in entries if entry["model"] == model)
            for model in models
        ]
        time_axes.barh(y, seconds, left=totals, label=kind, color=colormaps["tab20"](index % 20))
        totals += seconds
    entries = [entry for group in entries_by_kind.values() for entry in group]
    peaks = [
        max(entry[key] for entry in entries if entry["model"] == model for key in _PEAK_KEYS)
        for model in models
    ]
    memory_axes.barh(y, np.divide(peaks, _MB), color="grey")
    time_axes.set_yticks(y, models)
    time_axes.set(xlabel="seconds", xlim=(0, 1.03 * totals.max() or 1), ylim=(len(y) - 0.5, -0.5))
    memory_axes.set(xlabel="largest process, MB")
    drawing.add_legend(figure, column_count=7)
