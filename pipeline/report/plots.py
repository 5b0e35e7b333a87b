"""The report's figures, each as the address of an SVG image, in which no script can run."""

import base64
import io
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pipeline.evaluation.loading import Run
from pipeline.evaluation.statistics import mean_with_interval

MOST_POINTS = 150
MOST_SPLITS = 8
WIDTH, PANELS_IN_A_ROW = 11, 3


@contextmanager
def style() -> Iterator[None]:
    """Names are users' text, so `$` is no maths. The browser draws them, with whatever fonts it has."""
    plain = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none", "svg.hashsalt": "report"}
    look = {"axes.spines.top": False, "axes.spines.right": False, "font.size": 9}
    with matplotlib.rc_context(plain | look), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def curves(run: Run, panels: Mapping[str, pd.Series], shares: bool = False) -> str:
    """Each panel has a value for each group: a line for each split, in its 95% interval."""
    steps, splits = run.groups["step"], run.groups["split"]
    width = math.ceil(steps.nunique() / MOST_POINTS)
    points = steps.groupby((steps.rank(method="dense") - 1) // width).transform("mean")
    drawn = list(splits.value_counts().index[:MOST_SPLITS])
    rows = math.ceil(len(panels) / PANELS_IN_A_ROW)
    figure = Figure(figsize=(WIDTH, 2.5 * rows), layout="constrained")
    for number, (title, values) in enumerate(panels.items(), 1):
        axes, lines = figure.add_subplot(rows, PANELS_IN_A_ROW, number), []
        for colour, split in enumerate(drawn):
            ours = values.reindex(steps.index[splits == split])
            found = mean_with_interval(ours.groupby(points)).dropna(subset="mean")
            marker = "o" if len(found) < 30 else ""
            lines += axes.plot(found.index, found["mean"], color=f"C{colour}", marker=marker, markersize=3)
            band = found[["low", "high"]].clip(values.min(), values.max())
            axes.fill_between(
                found.index, band["low"], band["high"], color=f"C{colour}", alpha=0.2, linewidth=0
            )
            if len(found) == 1:  # a band needs two points
                axes.vlines(found.index, band["low"], band["high"], color=f"C{colour}")
        axes.set(title=title, xlabel="step")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.grid(alpha=0.25)
        if shares:
            axes.set_ylim(0, max(axes.get_ylim()[1], 0.01))
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        if number == 1 and len(drawn) > 1:
            axes.legend(lines, [split[:30] for split in drawn], frameon=False)
    return _address(figure)


def correlations(panels: Mapping[str, pd.DataFrame]) -> str:
    size = len(next(iter(panels.values())))
    figure = Figure(figsize=(WIDTH, min(9, 1.4 + 0.45 * size)), layout="constrained")
    for number, (title, table) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), number)
        axes.pcolormesh(table.to_numpy(), cmap="RdBu", vmin=-1, vmax=1, edgecolors="white")
        middles = np.arange(size) + 0.5
        axes.set_xticks(
            middles, table.columns, rotation=30 if size > 5 else 0, ha="right" if size > 5 else "center"
        )
        axes.set_yticks(middles, table.index)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        axes.set(title=title, ylim=(size, 0))
        for (row, column), value in np.ndenumerate(table.to_numpy()):
            text, colour = (
                "-" if math.isnan(value) else f"{value:.2f}",
                "white" if abs(value) > 0.6 else "black",
            )
            axes.text(column + 0.5, row + 0.5, text, color=colour, ha="center", va="center")
    return _address(figure)


def _address(figure: Figure) -> str:
    drawing = io.BytesIO()
    figure.savefig(drawing, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawing.getvalue()).decode()}"
