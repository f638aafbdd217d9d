"""The targets, and the fit of the narrow network: figures 2, 5 and 6."""

from typing import Any

import numpy as np

from symplateau import validation
from symplateau.errors import InputError
from symplateau.model import Data
from symplateau.model.data import GaussianData
from symplateau.plateau import Plateau
from symplateau.plots import style
from symplateau.validation import Array

_DEVIATIONS = 2.5  # of each input, on either side of its mean
_MOST_DOTS = 2000


def teacher(plateau: Plateau, ax: Any = None) -> Any:
    """The targets over one or two inputs: the teacher of Gaussian data, or else the samples.

    Parameters
    ----------
    plateau : Plateau
    ax : matplotlib.axes.Axes, optional
        By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    data = _data(plateau)
    ax = _axes(data, ax)
    if isinstance(data, GaussianData):
        _draw(ax, data, data.distribution.teacher, color="black", label="teacher")
    else:
        shown = slice(None, None, -(-len(data) // _MOST_DOTS))
        ax.scatter(*data.inputs[shown].T, data.targets[shown, 0], s=4, color=style.GREY, label="targets")
    return ax


def fit(plateau: Plateau, ax: Any = None) -> Any:
    """The output at the minimizer, and so all along the line; for one input, with the targets.

    Parameters
    ----------
    plateau : Plateau
    ax : matplotlib.axes.Axes, optional
        By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    data = _data(plateau)
    curve = data.inputs.shape[1] == 1
    ax = teacher(plateau, ax) if curve else _axes(data, ax)

    def output(inputs: Array) -> Array:
        return plateau.narrow.network.predict(plateau.minimum.theta, inputs)

    _draw(ax, data, output, color=style.BLUE, linestyle="--", label=r"fit at $\theta^*$")
    if curve:
        style.legend(ax)
    return ax


def _data(plateau: Plateau) -> Data:
    validation.instance(plateau, Plateau, "plateau").require_one_output("This plot")
    if plateau.narrow.network.sizes[0] > 2:
        raise InputError("A function of more than two inputs cannot be drawn.")
    return plateau.narrow.data


def _axes(data: Data, ax: Any) -> Any:
    if data.inputs.shape[1] == 1:
        ax = style.axes(ax)
        ax.set(xlabel="$x$", ylabel="output")
        return ax
    ax = style.axes(ax, "3d")
    ax.set(xlabel="$x_1$", ylabel="$x_2$")
    ax.zaxis.set_rotate_label(False)
    ax.set_zlabel("output", rotation=90)
    ax.view_init(elev=24, azim=-128)
    ax.set_box_aspect(None, zoom=0.88)  # or the label of the third axis is cut off
    ax.locator_params(nbins=5)
    return ax


def _draw(ax: Any, data: Data, function: Any, **line: Any) -> None:
    mean = data.weights @ data.inputs
    reach = _DEVIATIONS * np.sqrt(data.weights @ (data.inputs - mean) ** 2)
    low, high = (
        np.maximum(mean - reach, data.inputs.min(axis=0)),
        np.minimum(mean + reach, data.inputs.max(axis=0)),
    )
    if len(mean) == 1:
        inputs = np.linspace(low, high, 601)
        ax.plot(inputs, function(inputs), **line)
        return
    first, second = np.meshgrid(*np.linspace(low, high, 101).T)
    heights = function(np.column_stack([first.ravel(), second.ravel()])).reshape(first.shape)
    ax.plot_surface(
        first, second, heights, cmap="viridis", rstride=2, cstride=2, linewidth=0.15, edgecolor="#0003"
    )
