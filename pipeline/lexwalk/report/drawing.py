"""Matplotlib helpers: one style, and rendering of a chart as PNG and as inline SVG."""

import io
import math
import warnings
from collections.abc import Callable
from typing import Any, Literal

import matplotlib.style
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from lexwalk.formatting import escape_controls
from lexwalk.report.content import Chart

WIDTH = 11.0  # The figure width in inches.
_RC_PARAMS = {
    # Keep labels as text: "$" starts no formula, and the page is searchable.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "savefig.dpi": 130,
}
_LINE_STYLES = ("-", "--", ":", "-.")


def render_chart(name: str, caption: str, draw: Callable[..., None], *args: Any) -> Chart:
    """Call `draw(figure, *args)` on a new figure, and encode the result."""
    style: Any = ["default", {**_RC_PARAMS, "svg.hashsalt": name}]
    png, svg = io.BytesIO(), io.StringIO()
    with matplotlib.style.context(style), warnings.catch_warnings():
        # In the SVG, the browser's fonts supply the missing glyphs.
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing|Matplotlib currently does not")
        FigureCanvasAgg(figure := Figure(layout="constrained"))
        draw(figure, *args)
        figure.savefig(png, format="png", metadata={"Software": None})
        figure.set_layout_engine("none")
        empty_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(svg, format="svg", metadata=empty_metadata)
    return Chart(name, caption, png.getvalue(), "<svg" + svg.getvalue().partition("<svg")[2])


def add_panels(figure: Figure, panel_count: int) -> list[Axes]:
    row_count, column_count = math.ceil(panel_count / 3), min(panel_count, 3)
    figure.set_size_inches(WIDTH if panel_count > 1 else WIDTH / 2, 0.4 + 3.1 * row_count)
    return [figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)]


def get_line_style(index: int) -> dict[str, Any]:
    return {"color": colormaps["tab10"](index % 10), "linestyle": _LINE_STYLES[index // 10 % 4]}


def add_legend(figure: Figure, column_count: int = 3) -> None:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    labels = list(map(escape_controls, labels))
    column_count = column_count if figure.get_figwidth() >= WIDTH else 2
    figure.set_figheight(figure.get_figheight() + 0.2 * (len(labels) // column_count))
    figure.legend(handles, labels, loc="outside lower center", ncols=column_count)


def set_log_scale(axes: Axes, axis_name: Literal["x", "y"]) -> None:
    """Use decimal tick labels, because the default powers of ten require math text."""
    axes.set(**{f"{axis_name}scale": "log"})
    axis = axes.xaxis if axis_name == "x" else axes.yaxis
    low, high = axis.get_view_interval()
    axis.set_major_locator(ticker.LogLocator(subs=(1,) if high > 1000 * low else (1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(ticker.NullFormatter())
