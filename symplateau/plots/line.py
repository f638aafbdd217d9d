"""The singular line's stability, and the escape from it."""

import itertools
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist

from symplateau import validation
from symplateau.dynamics.flows import flow
from symplateau.errors import AssumptionError, InputError
from symplateau.plateau import Plateau
from symplateau.plots import style

_MOST_CURVES = 12  # the lowest eigenvalues


def singular_line(plateau: Plateau, ax: Any = None, *, span: Any = (-1.0, 2.0)) -> Any:
    """The eigenvalues of Ã_λ for λ in `span`. The line itself, their zero, is coloured by its verdict.

    Parameters
    ----------
    plateau : Plateau
    ax : matplotlib.axes.Axes, optional
        By default those of a new figure.
    span : pair of float

    Returns
    -------
    matplotlib.axes.Axes
    """
    if validation.instance(plateau, Plateau, "plateau").copies != 2 or plateau.measurement.penalized:
        raise AssumptionError("A line of critical points needs two copies, and no penalty on them.")
    low, high = validation.vector(span, 2, "span")
    if low >= high:
        raise InputError("`span` must be the lowest λ and then the highest.")
    ax = style.axes(ax)
    edges = [low, *(end for end in (0.0, 1.0) if low < end < high), high]
    shares = np.union1d(np.linspace(low, high, 181), edges)
    # Ã_λ is similar to the Hessian, whose eigenvalues come out real and in order.
    spectra = np.array([np.linalg.eigvalsh(plateau.problem.hessian(plateau.theta(lam))) for lam in shares])
    ax.plot(shares, spectra[:, :_MOST_CURVES], color="black", linewidth=1)
    for left, right in itertools.pairwise(edges):
        color, label = style.VERDICTS[str(plateau.classify((left + right) / 2))]
        ax.axvspan(left, right, color=color, alpha=0.07, linewidth=0)
        ax.plot([left, right], [0, 0], color=color, linewidth=3.5, solid_capstyle="butt", label=label)
    ax.plot(edges[1:-1], np.zeros(len(edges) - 2), "o", color="black", markerfacecolor="white", markersize=5)
    slow = max(np.abs(np.linalg.eigvalsh(plateau.H)).max() / 4, 1e-4 * spectra.max())
    width = 10 ** np.round(np.log10(slow))
    ax.set_yscale("asinh", linear_width=width)  # linear about zero, and logarithmic beyond
    decades = width * 10.0 ** np.arange(8)
    ticks, (bottom, top) = np.r_[-decades, 0, decades], ax.get_ylim()
    ticks = ticks[(bottom <= ticks) & (ticks <= top)]
    ax.set_yticks(ticks, [f"{tick:g}".replace("-", "−") for tick in ticks])
    ax.set_yticks([], minor=True)
    ax.set(xlabel=r"$\lambda = v_1/v^*$", ylabel=r"eigenvalues of $\tilde A_\lambda$", xlim=(low, high))
    style.legend_above(ax)
    return ax


def escape(plateau: Plateau, theta: Any, ax: Any = None, *, separation: float = 0.1, time: Any = None) -> Any:
    """The loss along the full flow from θ, and the predicted time until the copies are `separation` apart.

    The flow runs until `time`: by default twice the prediction, or 1,000 if there is no escape.

    Parameters
    ----------
    plateau : Plateau
    theta : array_like, (plateau.problem.size,)
    ax : matplotlib.axes.Axes, optional
        By default those of a new figure.
    separation : float
    time : float, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    predicted = validation.instance(plateau, Plateau, "plateau").escape_time(theta, separation)
    if time is None:
        time = 2 * predicted if 0 < predicted < np.inf else 1000.0
    ax = style.axes(ax)
    run = flow(plateau.problem, theta, time, 601, lambda _, x: pdist(x[plateau.incoming]).max() - separation)
    level = plateau.narrow.loss(plateau.minimum.theta)
    ax.axhline(level, color=style.FAINT, linewidth=3, label="loss on the singular line")
    ax.plot(run.time, run.loss()[0], color=style.BLUE, label="gradient flow")
    if predicted < np.inf:
        ax.axvline(
            predicted, color=style.ORANGE, linestyle="--", label=f"predicted escape, $t$ = {predicted:.4g}"
        )
    if (actual := run.event_time[0]) < np.inf:
        apart = "$|w_1 - w_2|$" if plateau.copies == 2 else r"$\max |w_i - w_j|$"
        label = f"{apart} = {separation:g} at $t$ = {actual:.4g}"
        ax.plot(
            actual,
            plateau.problem.loss(run.event_states[0][0][0]),
            "o",
            color="black",
            markersize=4,
            label=label,
        )
    ax.set(xlabel="time $t$", ylabel="loss", xlim=(0, run.time[-1]))
    ax.margins(y=0.08)
    style.legend(ax, loc="lower left", title=None if predicted < np.inf else "predicted: trapped")
    return ax
