"""The order parameters of online learning, beside simulated runs."""

from typing import Any

import numpy as np

from symplateau import validation
from symplateau.dynamics.online import OrderParameters
from symplateau.dynamics.runs import Run
from symplateau.errors import InputError
from symplateau.plots.style import BLUE, ORANGE, axes, legend_above


def overlaps(run: OrderParameters, simulated: Run | None = None, ax: Any = None, *, show: str = "R") -> Any:
    """Draw a solution of `order_parameters` against time, over runs of `simulate` on the same problem.

    Parameters
    ----------
    run : OrderParameters
    simulated : the result of `simulate`, optional
    ax : matplotlib.axes.Axes, optional
        Axes to draw on; by default those of a new figure.
    show : {"R", "Q", "v", "loss"}

    Returns
    -------
    matplotlib.axes.Axes
    """
    equations = validation.instance(run, OrderParameters, "run").equations
    show, network = validation.choice(show, ("R", "Q", "v", "loss"), "show"), equations.problem.network
    if (
        simulated is not None
        and validation.instance(simulated, Run, "simulated").theta.shape[-1] != network.size
    ):
        raise InputError("`simulated` must be a run of the same network as `run`.")
    ax = axes(ax)

    def draw(time: Any, values: Any, **style: Any) -> None:
        ax.plot(time, np.reshape(values, (len(time), -1)), **style)

    if simulated is not None:
        R, Q, _, second = equations.unpack(equations.state(simulated.theta))
        measured = (
            simulated.loss()
            if show == "loss"
            else {"R": R, "Q": Q, "v": second[..., network.biases[1] :]}[show]
        )
        for values in measured:
            draw(simulated.time, values, color=ORANGE, linewidth=0.7, alpha=0.7, label="simulation")
    draw(run.time, getattr(run, show), color=BLUE, linewidth=1.4, label="equations")
    ax.set(xlabel="time (learning rate × step)", ylabel=show, yscale="log" if show == "loss" else "linear")
    legend_above(ax)
    return ax
