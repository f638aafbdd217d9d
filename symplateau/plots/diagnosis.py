"""The report of a diagnosis in one figure."""

import collections
import math
import textwrap
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.diagnosis import Kind, Report
from symplateau.errors import InputError, require
from symplateau.plots.style import BLUE, FAINT, GREY, ORANGE, axes, legend

# From Okabe and Ito's palette, as the others.
_KINDS = dict(zip(Kind, (BLUE, "#56B4E9", "#E69F00", ORANGE, "black"), strict=True))
_LABEL = 28  # characters of a layer's name


def report(report: Report, ax: Any = None) -> Any:
    """Draw the loss between its floor and a constant's, and the share of wasted units in each layer.

    Parameters
    ----------
    report : Report
        From `diagnose`. Its status and its first cause are the title.
    ax : pair of matplotlib.axes.Axes, optional

    Returns
    -------
    pair of matplotlib.axes.Axes
    """
    validation.instance(report, Report, "report")
    if ax is None:
        height = max(3.2, 1.5 + 0.25 * len(report.layers))
        ax = require("matplotlib.pyplot", "plot").subplots(1, 2, figsize=(9, height), layout="constrained")[1]
    if np.shape(ax) != (2,):
        raise InputError("`ax` must be two Matplotlib axes: for the loss, and for the units.")
    left, right = map(axes, ax)
    _losses(report, left)
    _units(report, right)
    lead = [f"{cause.kind}. {cause.evidence}" for cause in report.causes] or [report.summary]
    title = textwrap.fill(f"{report.status.capitalize()}: {lead[0]}", 110)
    left.figure.suptitle(title, fontsize="medium", parse_math=False)
    return left, right


def _losses(report: Report, ax: Any) -> None:
    losses = {
        "a constant": (report.constant_loss, FAINT),
        "validation": (report.validation_loss, ORANGE),
        "now": (report.loss, BLUE),
        "after a short descent": (report.loss - report.descent_gain if report.losses else None, GREY),
        "floor": (report.floor, FAINT),
    }
    known = {name: pair for name, pair in losses.items() if pair[0] is not None}
    values, colours = zip(*known.values(), strict=True)
    bars = ax.barh([*known], [x if math.isfinite(x) else 0 for x in values], color=colours, height=0.6)
    ax.bar_label(bars, [f"{x:.3g}" for x in values], padding=3)
    ax.set(xlabel="loss", ylim=(len(known) - 0.5, -0.5))
    ax.margins(x=0.2)


def _units(report: Report, ax: Any) -> None:
    if not report.layers:
        ax.text(0.5, 0.5, "No layer of units was examined.", ha="center", transform=ax.transAxes)
        ax.set_axis_off()
        return
    names, widths = zip(*report.layers, strict=True)
    counts = collections.Counter((f.kind, f.layer) for f in report.findings for _ in f.units)
    rows, filled = range(len(names)), np.zeros(len(names))
    for kind, colour in _KINDS.items():
        if (shares := np.array([100 * counts[kind, row] for row in rows]) / widths).any():
            ax.barh(rows, shares, left=filled, color=colour, height=0.6, label=str(kind))
            filled += shares
    ax.barh(rows, 100 - filled, left=filled, color=FAINT, height=0.6, label="in use")
    ax.set_yticks(rows, [f"{name[-_LABEL:]} ({width})" for name, width in report.layers], parse_math=False)
    ax.set(xlabel="units, %", xlim=(0, 100), ylim=(len(rows) - 0.5, -0.5))
    legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
