"""The report's figures, each as the address of an SVG image, in which no script can run."""

import base64
import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from rewardline._pipeline.analysis.evaluation.loading import Run
from rewardline._pipeline.analysis.evaluation.statistics import mean_with_interval
from rewardline._pipeline.analysis.report.trends import splits_of

MOST_POINTS = 150
MOST_SPLITS = 8
# In a window of 800 px, 9 pt on 8 inches is drawn at 12 px.
WIDTH, PANELS_IN_A_ROW = 8, 3
MOST_SIDE_BY_SIDE, MOST_WITH_NUMBERS = 5, 15  # rows of a table of correlations


@contextmanager
def style() -> Iterator[None]:
    """Names are users' text, so `$` is no maths. The browser draws them, with whatever fonts it has."""
    plain = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none", "svg.hashsalt": "report"}
    look = {"axes.spines.top": False, "axes.spines.right": False, "font.size": 9, "axes.titlesize": 10}
    with matplotlib.rc_context(plain | look), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def curves(run: Run, panels: Mapping[str, pd.Series], shares: bool = False) -> str:
    """Each panel has a value for each group: a line for each split, in its 95% interval."""
    steps, splits = run.groups["step"], run.groups["split"]
    width = math.ceil(steps.nunique() / MOST_POINTS)
    points = steps.groupby((steps.rank(method="dense") - 1) // width).transform("mean")
    drawn = splits_of(run)[:MOST_SPLITS]
    margin = max(0.5, 0.03 * (steps.max() - steps.min()))
    rows = math.ceil(len(panels) / PANELS_IN_A_ROW)
    legend_rows = math.ceil(len(drawn) / PANELS_IN_A_ROW)
    figure = Figure(figsize=(WIDTH, 2.1 * rows + 0.25 * legend_rows), layout="constrained")
    for number, (title, values) in enumerate(panels.items(), 1):
        axes, lines = figure.add_subplot(rows, PANELS_IN_A_ROW, number), []
        for colour, split in enumerate(drawn):
            ours = values.reindex(steps.index[splits == split])
            # Steps without a value stay in, so that the line breaks there.
            found = mean_with_interval(ours.groupby(points))
            known = found["mean"].notna()
            alone = known & ~known.shift(1, fill_value=False) & ~known.shift(-1, fill_value=False)
            marked = (known if len(found) < 30 else alone).to_numpy()
            look: dict[str, Any] = {"color": f"C{colour}", "zorder": 3 if colour == 0 else 2}
            lines += axes.plot(found.index, found["mean"], marker="o", markersize=3, markevery=marked, **look)
            band = found[["low", "high"]].clip(values.min(), values.max())
            axes.fill_between(
                found.index, band["low"], band["high"], color=f"C{colour}", alpha=0.2, linewidth=0
            )
            if alone.any():  # a band needs two points
                axes.vlines(found.index[alone], band["low"][alone], band["high"][alone], color=f"C{colour}")
        axes.set(
            title=textwrap.fill(_shortened(title, 48), 24),
            xlabel="step",
            xlim=(steps.min() - margin, steps.max() + margin),
        )
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
        axes.grid(alpha=0.25)
        if values.isna().all():
            axes.set_yticks([])
            axes.text(0.5, 0.5, "no scores", transform=axes.transAxes, ha="center")
        elif shares:
            axes.set_ylim(0, max(axes.get_ylim()[1], 0.01))
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    names = [split[:30] for split in drawn]
    figure.legend(lines, names, loc="outside upper left", ncols=PANELS_IN_A_ROW, frameon=False)
    return _address(figure)


def correlations(panels: Mapping[str, pd.DataFrame]) -> str:
    names = list(next(iter(panels.values())))
    size = len(names)
    rows = 1 if size <= MOST_SIDE_BY_SIDE and max(map(len, names)) <= 12 else len(panels)
    figure = Figure(figsize=(WIDTH, rows * (1.5 + 0.3 * size)), layout="constrained")
    for number, (title, table) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, len(panels) // rows, number)
        axes.pcolormesh(table.to_numpy(), cmap="RdBu", vmin=-1, vmax=1, edgecolors="white")
        middles, labels = np.arange(size) + 0.5, [_shortened(name, 24) for name in names]
        axes.set_xticks(
            middles, labels, rotation=30 if size <= 10 else 60, ha="right", rotation_mode="anchor"
        )
        axes.set_yticks(middles, labels)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        axes.set(title=title, ylim=(size, 0))
        if size > MOST_WITH_NUMBERS:
            figure.colorbar(axes.collections[0])
            continue
        for (row, column), value in np.ndenumerate(table.to_numpy()):
            text, colour = (
                "-" if math.isnan(value) else f"{value:.2f}",
                "white" if abs(value) > 0.6 else "black",
            )
            axes.text(column + 0.5, row + 0.5, text, color=colour, ha="center", va="center")
    return _address(figure)


def _shortened(name: str, most: int) -> str:
    """The middle goes, since names that begin alike differ at their ends."""
    return name if len(name) <= most else f"{name[: most // 2 - 1]}\u2026{name[-(most // 2) :]}"


def _address(figure: Figure) -> str:
    drawing = io.BytesIO()
    figure.savefig(drawing, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawing.getvalue()).decode()}"
