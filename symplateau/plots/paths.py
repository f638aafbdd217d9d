"""Trajectories in chart (3.5): figures 3, 4 and 7 to 11."""

from typing import Any, NamedTuple

import numpy as np

from symplateau import kernels, validation
from symplateau.dynamics.flows import flow
from symplateau.dynamics.runs import Run
from symplateau.errors import InputError, require
from symplateau.plateau import Plateau
from symplateau.plots import style
from symplateau.validation import Array

_ENDS = {
    "minimum": "ends on the attracting side",
    "saddle": "ends on the repelling side",
    "undetermined": None,
}


class _Paths(NamedTuple):
    """Runs in the chart, each (starts, records, components), and the verdict where each ends."""

    w: Array
    v: Array
    u: Array
    z: Array
    fates: list[str]


def coordinates(plateau: Plateau, run: Run, axes: Any = None, *, steps: int | None = None) -> Any:
    """w, v, u and z on four axes, up to step `steps`. Vectors of two components are paths in their planes.

    Parameters
    ----------
    plateau : Plateau
    run : Run
        From `simulate` or `flow`.
    axes : array of four Axes, optional
    steps : int, optional

    Returns
    -------
    array of four Axes
    """
    paths = _chart(plateau, run)
    clock, label = (run.steps, "step") if hasattr(run, "steps") else (run.time, "time $t$")
    shown = clock <= (np.inf if steps is None else validation.positive(steps, "steps"))
    if axes is None:
        axes = require("matplotlib.pyplot", "plot").subplots(2, 2, layout="constrained")[1]
    if np.size(axes) != 4:
        raise InputError("`axes` must be four Matplotlib axes, for w, v, u and z.")
    levels: Any = plateau.w, [plateau.v], np.zeros_like(plateau.w), [_end(plateau, paths.z) * plateau.v]
    for ax, name, values, level in zip(
        map(style.axes, np.ravel(axes)), "wvuz", paths[:4], levels, strict=False
    ):
        values = values[:, shown]
        if values.shape[-1] == 2:
            _draw(ax, values[..., 0], values[..., 1], paths.fates, dots=True)
            ax.plot(*level, "+", color="black", markersize=8)
            ax.set(xlabel=f"$({name})_1$", ylabel=f"$({name})_2$")
            continue
        for component, target in enumerate(level):
            _draw(ax, np.broadcast_to(clock[shown], values.shape[:2]), values[..., component], paths.fates)
            ax.axhline(target, color="black", linewidth=0.7, linestyle=(0, (4, 3)))
        ax.set(xlabel=label, ylabel=f"${name}$", xlim=(clock[0], clock[shown][-1]))
    return axes


def slow_plane(plateau: Plateau, run: Run, ax: Any = None) -> Any:
    """The runs on the (z, |u|²) plane, over the curves of the first integral (3.10).

    Parameters
    ----------
    plateau : Plateau
    run : Run
        From `simulate` or `flow`.
    ax : matplotlib.axes.Axes, optional
        By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    paths, ax = _chart(plateau, run), style.axes(ax)
    z, squares = paths.z[..., 0], np.sum(paths.u**2, axis=-1)
    _draw(ax, z, squares, paths.fates, dots=True)
    _frame(ax, z, squares)
    (left, right), top = ax.get_xlim(), ax.get_ylim()[1]
    across, up = np.meshgrid(np.linspace(left, right, 200), np.linspace(0, top, 50))
    center = _end(plateau, paths.z) * plateau.v
    constants = kernels.first_integral(np.sqrt(up)[..., None], across - center)
    levels = top / 10 * np.arange(-20, 10)
    ax.contour(across, up, constants, levels, colors=style.FAINT, linewidths=0.6, linestyles="-", zorder=0)
    ax.contour(across, up, constants, [0], colors="black", linewidths=0.8, linestyles="--", zorder=1)
    ax.plot([], [], color=style.FAINT, label=r"$|u|^2 = c^2 + C$")
    ax.set(ylabel="$|u|^2$", ylim=(-0.03 * top, top))
    return _finish(ax, plateau, center)


def phase_plane(plateau: Plateau, run: Run, ax: Any = None) -> Any:
    """The runs on the (z, u) plane. A u of several components is taken along H's strongest direction.

    Parameters
    ----------
    plateau : Plateau
    run : Run
        From `simulate` or `flow`.
    ax : matplotlib.axes.Axes, optional
        By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    paths = _chart(plateau, run)
    return _plane(plateau, paths.u, paths.z, style.axes(ax))


def drift_plane(
    plateau: Plateau, starts: Any, drift: Any = None, ax: Any = None, *, time: float = 1000
) -> Any:
    """Trajectories of (5.2) on the (z, u) plane, from the slow coordinates of the parameters `starts`.

    `drift` is (C1, C2), by default `plateau.drift()` at the end that the starts are near.

    Parameters
    ----------
    plateau : Plateau
    starts : array_like, (starts, plateau.problem.size)
    drift : pair, optional
    ax : matplotlib.axes.Axes, optional
        By default those of a new figure.
    time : float

    Returns
    -------
    matplotlib.axes.Axes
    """
    validation.instance(plateau, Plateau, "plateau").require_one_output("This plot")
    slow = np.atleast_2d(plateau.to_xi(starts))[:, -len(plateau.w) - 1 :]
    end = _end(plateau, slow[:, -1])
    first, second = plateau.drift(end=int(end > 0)) if drift is None else drift
    push = validation.vector(np.append(first, second), slow.shape[1], "drift")
    leading = kernels.leading_at_1 if end > 0 else kernels.leading_at_0

    def rate(state: Array) -> Array:
        return np.append(*leading(state[:-1], state[-1] - end * plateau.v, plateau.v, plateau.H)) + push

    reach = 10 * (abs(plateau.v) + np.abs(slow).max())

    def far(_: float, state: Array) -> float:  # the quadratic field blows up in finite time
        return float(np.abs(state).max() - reach)

    far.terminal = True  # type: ignore[attr-defined]
    states = flow(rate, slow, time, 501, far, rtol=1e-7).theta
    return _plane(plateau, states[..., :-1], states[..., -1:], style.axes(ax))


def _plane(plateau: Plateau, u: Array, z: Array, ax: Any) -> Any:
    values, vectors = np.linalg.eigh(plateau.H)
    direction = vectors[:, np.abs(values).argmax()]
    along = u @ direction * np.sign(direction[np.abs(direction).argmax()])
    _draw(ax, z[..., 0], along, _fates(plateau, z), dots=True)
    _frame(ax, z[..., 0], along)
    ax.set(ylabel="$u$" if len(values) == 1 else "$u$ along the strongest direction of $H$")
    return _finish(ax, plateau, _end(plateau, z) * plateau.v)


def _chart(plateau: Plateau, run: Run) -> _Paths:
    validation.instance(plateau, Plateau, "plateau").require_one_output("This plot")
    xi = validation.instance(run, Run, "run").to_chart(plateau)
    w, v, _, u, z = (xi[..., indices] for indices in plateau.coordinates.places)
    return _Paths(w, v, u, z, _fates(plateau, z))


def _fates(plateau: Plateau, z: Array) -> list[str]:
    shares = (1 + z[:, -1, 0] / plateau.v) / 2
    return [str(plateau.classify(share)) if np.isfinite(share) else "undetermined" for share in shares]


def _end(plateau: Plateau, z: Array) -> int:
    """1 if the paths begin nearer to θ_1 than to θ_0, and otherwise -1."""
    return 1 if np.median(z.reshape(len(z), -1)[:, 0]) / plateau.v >= 0 else -1


def _draw(ax: Any, across: Array, up: Array, fates: list[str], dots: bool = False) -> None:
    for fate in sorted(set(fates), reverse=True):
        chosen, color = np.array(fates) == fate, style.VERDICTS[fate][0]
        lines = ax.plot(across[chosen].T, up[chosen].T, color=color, linewidth=0.6, alpha=0.75)
        lines[0].set_label(_ENDS[fate])
        if dots:
            ax.plot(across[chosen, 0], up[chosen, 0], "o", color=color, markersize=1.8)


def _frame(ax: Any, across: Array, up: Array) -> None:
    """Show the region of the starts; a run that escapes leaves the picture rather than shrinks it."""
    for values, set_limits in ((across, ax.set_xlim), (up, ax.set_ylim)):
        low, high = values[:, 0].min(), values[:, 0].max()
        if len(values) >= 10 and high > low:
            low, high = (
                max(np.nanmin(values), low - (high - low) / 3),
                min(np.nanmax(values), high + (high - low) / 3),
            )
            set_limits(low - 0.03 * (high - low), high + 0.03 * (high - low))


def _finish(ax: Any, plateau: Plateau, center: float) -> Any:
    """Draw the singular line, u = 0, with its end."""
    left, right = ax.get_xlim()
    edge = abs(center)
    for low, high, share in ((min(left, -edge), -edge, 2), (-edge, edge, 0.5), (edge, max(right, edge), 2)):
        color = style.VERDICTS[str(plateau.classify(share))][0]
        ax.plot([low, high], [0, 0], color=color, linewidth=2.2, solid_capstyle="butt")
    ax.plot(center, 0, "o", color="black", markerfacecolor="white", markersize=5, zorder=5)
    ax.set(xlabel="$z$", xlim=(left, right))
    style.legend_above(ax)
    return ax
