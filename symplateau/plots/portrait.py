"""An invariant manifold among orbits of the full system."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from symplateau import validation
from symplateau.errors import InputError
from symplateau.plots.style import BLUE, GREY, axes, legend_above
from symplateau.validation import Array

if TYPE_CHECKING:
    from symplateau.manifold import InvariantManifold

MAX_TURNS = 2  # of the fastest motion on the manifold's rim; more would hide it
MAX_ITERATES = 200
MARGIN = 1.15  # of the picture around the manifold


def manifold_portrait(
    manifold: InvariantManifold,
    radius: float,
    variables: Any = None,
    ax: Any = None,
    *,
    values: Any = None,
    orbits: int | None = None,
    seed: int = 0,
) -> Any:
    """Draw a manifold of dimension 1 or 2, and orbits of the full system from random starts around it.

    Parameters
    ----------
    manifold : InvariantManifold
    radius : float
        How far from the equilibrium to draw it, in its own coordinates.
    variables : list, optional
        The two or three variables to show. By default they are its coordinates, and the one that varies most.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on, in three dimensions for three variables; by default those of a new figure.
    values : list, optional
        Of the manifold's parameters; by default the critical ones.
    orbits : int, optional
        By default 14 around a curve, and 4 around a surface.
    seed : int

    Returns
    -------
    matplotlib.axes.Axes
    """
    from symplateau.manifold import InvariantManifold  # it loads SymPy

    validation.instance(manifold, InvariantManifold, "manifold")
    coordinates = _grid(manifold, validation.positive(radius, "radius"), values)
    n, sheet = len(manifold.variables), manifold.lift(coordinates)
    flat = sheet.reshape(-1, sheet.shape[-1])
    shown = _shown(manifold, variables, np.ptp(flat, axis=0))
    ax = axes(ax, "3d" if len(shown) == 3 else None)
    if sheet.ndim == 2:
        ax.plot(*sheet[:, shown].T, color=BLUE, linewidth=2.5, label="manifold")
    else:
        if len(shown) == 3:
            ax.plot_surface(*sheet[..., shown].T, color=BLUE, alpha=0.25, linewidth=0)
        for ring in sheet[::-4]:
            ax.plot(*ring[:, shown].T, color=BLUE, linewidth=1, label="manifold")

    middle = (flat.max(axis=0) + flat.min(axis=0)) / 2
    half = np.maximum(np.ptp(flat, axis=0) / 2, radius / 2) * (np.arange(len(middle)) < n)
    orbits = (14 if sheet.ndim == 2 else 4) if orbits is None else orbits
    generator = np.random.default_rng(validation.integer(seed, "seed", least=0))
    starts = middle + half * generator.uniform(-1, 1, (validation.integer(orbits, "orbits"), len(middle)))
    rim = coordinates[[0, -1]] if sheet.ndim == 2 else coordinates[-1]
    with np.errstate(all="ignore"):
        speed = abs(manifold.reduced_field(rim) - rim * manifold.discrete).max() / radius
    if not np.isfinite(speed):
        raise InputError("The field is not finite. If a parameter divides it, give that one in `values`.")
    for start in starts:
        path = _orbit(manifold, start, middle, half * MARGIN, speed)[:, shown].T
        ax.plot(
            *path, ".-" if manifold.discrete else "-", color=GREY, linewidth=0.6, markersize=2, label="orbits"
        )
        ax.plot(*path[:, :1], "o", color=GREY, markersize=3, label="their starts")
    for letter, i in zip("xyz", shown, strict=False):
        limits = middle[i] + half[i] * MARGIN * np.array([-1, 1])
        ax.set(**{f"{letter}label": str(manifold.variables[i]), f"{letter}lim": limits})
    ax.locator_params(nbins=5)
    legend_above(ax)
    return ax


def _grid(manifold: InvariantManifold, radius: float, values: Any) -> Array:
    """Coordinates along a segment, or on rings, followed by the parameters."""
    over, parameters = manifold.over, manifold.parameters
    if len(over) > 2 or not set(over) <= set(manifold.variables):
        raise InputError("A portrait needs a manifold over one or two of the variables.")
    if not all(value.is_number for value in manifold.at.values()):
        raise InputError("A portrait needs one equilibrium in numbers, but `at` holds a symbol.")
    origin = np.array([float(manifold.at[x]) for x in over + parameters])
    if values is not None:
        origin[len(over) :] = validation.vector(np.atleast_1d(values), len(parameters), "values")
    offsets = np.linspace(-radius, radius, 201)[:, None]
    if len(over) == 2:
        rings = np.outer(np.linspace(0, radius, 12), np.exp(2j * np.pi * np.linspace(0, 1, 65)))
        offsets = np.stack([rings.real, rings.imag], axis=-1)
    return origin + offsets @ np.eye(len(over), len(origin))


def _shown(manifold: InvariantManifold, variables: Any, ranges: Array) -> list[int]:
    names = manifold.variables
    if variables is None:
        others = [
            i for i in np.argsort(-ranges[: len(names)], kind="stable") if names[i] not in manifold.over
        ]
        variables = sorted([*manifold.over, *(names[i] for i in others[:1])], key=names.index)
    if (
        not isinstance(variables, list | tuple)
        or len(variables) not in (2, 3)
        or not set(variables) <= set(names)
    ):
        raise InputError(f"`variables` must be two or three of {names}, not {variables!r}.")
    return [names.index(x) for x in variables]


def _orbit(manifold: InvariantManifold, start: Array, middle: Array, half: Array, speed: float) -> Array:
    """The true orbit, until it leaves the box or has had time to cross the manifold a few times."""
    from scipy.integrate import solve_ivp  # slow to import

    n, rates = len(manifold.variables), manifold.full_field

    def room(_: float, state: Array) -> float:
        return float(1 - (abs(state - middle)[:n] / half[:n]).max())

    if manifold.discrete:
        path = [start]
        while len(path) <= MAX_ITERATES and room(0, path[-1]) > 0:
            path.append(rates(path[-1]))
        return np.array(path)
    room.terminal = True  # type: ignore[attr-defined]
    # On a manifold of equilibria nothing moves, and the orbit's own speed sets the time.
    speed = speed or float(abs(rates(start)[:n] / half[:n]).max()) or 1.0
    options = {"events": room, "dense_output": True, "rtol": 1e-5, "atol": 1e-7 * half.max()}
    run = solve_ivp(lambda _, x: rates(x), (0, 2 * np.pi * MAX_TURNS / speed), start, "Radau", **options)
    return np.asarray(run.sol(np.interp(np.arange(4 * len(run.t) - 3) / 4, range(len(run.t)), run.t)).T)
