"""The density of an operator's eigenvalues."""

from typing import Any

from symplateau import validation
from symplateau.curvature import SpectralDensity
from symplateau.errors import require

_DECADES = 7  # a Gaussian's tails would stretch a logarithmic axis without end


def spectrum(density: SpectralDensity, ax: Any = None, *, log: bool = True, label: str | None = None) -> Any:
    """Draw the result of `spectral_density` with a band of two standard errors.

    Parameters
    ----------
    density : SpectralDensity
    ax : matplotlib.axes.Axes, optional
        Axes to draw on; by default those of a new figure.
    log : bool
        Whether the density's axis is logarithmic.
    label : str, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    validation.instance(density, SpectralDensity, "density")
    if ax is None:
        _, ax = require("matplotlib.pyplot", "plot").subplots(layout="constrained")
    drawn = [line.get_ydata().max() for line in ax.lines if line.get_gid() == "density"]
    (line,) = ax.plot(density.grid, density.density, label=label, gid="density")
    low, high = (density.density + sign * 2 * density.error for sign in (-1, 1))
    ax.fill_between(density.grid, low.clip(0), high, color=line.get_color(), alpha=0.25, linewidth=0)
    if density.grid[0] < 0 < density.grid[-1] and not drawn:
        ax.axvline(0, color="0.6", linewidth=0.8, zorder=0)
    ax.set(xlabel="eigenvalue", ylabel="density")
    if log:
        peak = max(high.max(), *drawn, 0)
        ax.set(yscale="log", ylim=(peak / 10**_DECADES, 2 * peak))
    return ax
