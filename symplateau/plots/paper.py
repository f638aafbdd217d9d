"""Figures 2 to 11 of Tsutsui (2020), at the paper's size, and two that it lacks."""

import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from symplateau import examples, plots
from symplateau.dynamics.runs import Run
from symplateau.dynamics.simulation import simulate
from symplateau.errors import require
from symplateau.files import write_whole
from symplateau.plateau import Plateau
from symplateau.plots import style
from symplateau.progress import progress_bar

PRINTED_DRIFT = 1.71e-4, -3.06e-4  # C1 and C2 as the paper chose them

_COUNT = 12
_STYLE = {
    "font.family": "STIXGeneral",
    "mathtext.fontset": "stix",
    "font.size": 11,
    "axes.titlesize": 11,
    "axes.linewidth": 0.7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.4,
    "savefig.dpi": 200,
}
Named = Iterator[tuple[str, Any]]


def draw_figures(out: str | os.PathLike[str], steps: int = examples.STEPS, starts: int = 50) -> list[Path]:
    """Write each figure to the folder `out` as a PNG file. Fewer `steps` or `starts` give a draft."""
    styles = require("matplotlib.style", "plot")
    Path(out).mkdir(parents=True, exist_ok=True)
    paths = []
    with styles.context(["default", _STYLE]), progress_bar(_COUNT, "figures") as bar:
        for name, figure in _figures(steps, starts):
            picture = io.BytesIO()
            figure.savefig(picture, format="png")
            paths.append(Path(out) / f"{name}.png")
            write_whole(paths[-1], picture.getvalue())
            bar.update()
    return paths


def _figures(steps: int, count: int) -> Named:
    def descend(plateau: Plateau, **options: Any) -> Run:
        starts = examples.starts(plateau, count)
        return simulate(plateau.problem, starts, steps, examples.LEARNING_RATE, progress=False, **options)

    first, second = examples.example1(), examples.example2()
    yield "figure02", plots.fit(first, _axes()).figure
    sampled = examples.example1(examples.SAMPLES)
    yield from _trajectories(sampled, descend(sampled), 1500, "figure03", "figure04")

    surfaces = [plot(second, _axes(size=(4.8, 4), projection="3d")) for plot in (plots.teacher, plots.fit)]
    heights = np.ravel([ax.get_zlim() for ax in surfaces])
    for name, ax in zip(("figure05", "figure06"), surfaces, strict=True):
        ax.set_zlim(heights.min(), heights.max())
        yield name, ax.figure
    sampled = examples.example2(examples.SAMPLES)
    yield from _trajectories(sampled, descend(sampled), 500, "figure07", "figure08")

    sampled, online = examples.example1(10_000), descend(first, batch_size=1, common_inputs=True)
    left, right = _pair()
    plots.phase_plane(sampled, descend(sampled, record_every=5), left)
    plots.phase_plane(first, online, right)
    yield "figure09", _titled(left, right, "Gradient descent on 10,000 draws", "Online learning")
    yield "figure10", _coordinates(first, online, 1500)
    yield "figure11", _drifts(first, online)
    yield from _beyond(first)


def _trajectories(plateau: Plateau, run: Run, steps: int, in_time: str, in_plane: str) -> Named:
    yield in_time, _coordinates(plateau, run, steps)
    yield in_plane, plots.slow_plane(plateau, run, _axes(size=(6, 4))).figure


def _coordinates(plateau: Plateau, run: Run, steps: int) -> Any:
    return _with_legend(plots.coordinates(plateau, run, _axes(2, 2, (7, 5.2)), steps=steps)[0, 0].figure)


def _drifts(plateau: Plateau, online: Run) -> Any:
    panels, titles = _pair(), []
    choices: dict[str, Any] = {
        "The paper's constants": PRINTED_DRIFT,
        "Derived": plateau.drift(examples.LEARNING_RATE),
    }
    for ax, (name, drift) in zip(panels, choices.items(), strict=True):
        plots.drift_plane(plateau, online.theta[:, 0], drift, ax, time=online.time[-1])
        first, second = 1e4 * np.append(*drift)
        titles.append(rf"{name}: $(C_1, C_2) = ({first:.2f},\ {{{second:.2f}}}) \times 10^{{-4}}$")
    return _titled(*panels, *titles)


def _beyond(plateau: Plateau) -> Named:
    yield "singular_line", plots.singular_line(plateau, _axes()).figure
    start = plateau.theta(1.3) + np.array([-0.3e-4, -1.3e-4, 0, 0])
    yield "escape", plots.escape(plateau, start, _axes()).figure


def _axes(
    rows: int = 1, columns: int = 1, size: Any = (5.2, 3.5), projection: Any = None, **shared: Any
) -> Any:
    """Axes on a figure that pyplot does not know of, so that no window opens and none need be closed."""
    figure = require("matplotlib.figure", "plot").Figure(size, layout="constrained")
    return figure.subplots(rows, columns, subplot_kw={"projection": projection}, **shared)


def _pair() -> Any:
    return _axes(1, 2, (9, 4), sharex=True, sharey=True)


def _titled(left: Any, right: Any, first: str, second: str) -> Any:
    for ax, title in ((left, first), (right, second)):
        ax.get_legend().remove()
        ax.set_title(title)
        ax.label_outer()
    return _with_legend(left.figure)


def _with_legend(figure: Any) -> Any:
    style.legend(figure, loc="outside lower center", ncols=2)
    return figure
