"""The diagram of a bifurcation, and the portrait of a manifold."""

import numpy as np
import pytest
import sympy as sp

from symplateau.bifurcations import bifurcation
from symplateau.errors import InputError
from symplateau.manifold import center_manifold
from symplateau.plots.branches import bifurcation_diagram
from symplateau.plots.portrait import manifold_portrait

Figure = pytest.importorskip("matplotlib.figure").Figure
x, y, z, mu = sp.symbols("x y z mu")


def drawn(ax, label):
    return [line.get_xydata()[~np.isnan(line.get_ydata())] for line in ax.lines if line.get_label() == label]


def test_the_diagram_of_van_der_pols_oscillator():
    found = bifurcation([y, (mu - x**2) * y - x], [x, y], [mu], [0, 0, 0])
    ax = bifurcation_diagram(found, 0.01, ax=Figure().subplots())
    for curve, sign in zip(drawn(ax, "stable cycle"), (-1, 1), strict=True):
        assert curve[:, 1] == pytest.approx(sign * 2 * np.sqrt(curve[:, 0]), rel=0.01)
    assert (
        drawn(ax, "stable equilibrium")[0][:, 0].max() < 0 < drawn(ax, "unstable equilibrium")[0][:, 0].min()
    )
    with pytest.raises(InputError, match="`variable` must be"):
        bifurcation_diagram(found, 0.01, z, ax)


@pytest.mark.parametrize("discrete", [0, 1])
def test_true_orbits_end_on_the_manifold(discrete):
    field = [x * discrete + x * y / 2, y * discrete - (y + x**2) / 2]
    manifold = center_manifold(field, [x, y], 6, discrete=bool(discrete))
    ax = manifold_portrait(manifold, 0.3, ax=Figure().subplots(), orbits=3)
    for orbit in drawn(ax, "orbits"):
        first, last = (abs(point - manifold.lift(point[:1])).max() for point in orbit[[0, -1]])
        assert last < 1e-4 < first


def test_a_surface_needs_axes_in_space():
    manifold = center_manifold([y, -x - x * z, x**2 - z], [x, y, z], 3)
    with pytest.raises(InputError, match="3d"):
        manifold_portrait(manifold, 0.3, ax=Figure().subplots())
    assert (
        manifold_portrait(manifold, 0.3, ax=Figure().add_subplot(projection="3d"), orbits=1).get_zlabel()
        == "z"
    )
