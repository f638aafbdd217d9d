"""Seeded systems built from a known normal form: the verdict, and each prediction against the full system."""

from dataclasses import replace

import numpy as np
import pytest
import sympy as sp
from bifurcations.disguises import FLOWS, MAPS, Disguised, Truth

from symplateau.bifurcations import bifurcation

CASES = [(kind, False) for kind in FLOWS] + [(kind, True) for kind in MAPS]
CRITICALITY = {-1: "supercritical", 1: "subcritical"}
# Displacements of the parameters, for the sign 1, and how many equilibria and cycles there are then.
PROBES = {
    "cusp": ([1e-7, -3e-4], 3, 0),
    "bautin": ([1e-5, -8e-3], 1, 2),
    "bogdanov-takens": ([-1e-6, 1e-4], 2, 0),
    "fold-hopf": ([-1e-4, 3e-3], 2, 1),
    "double-hopf": ([-1e-3, 1e-3], 1, 2),
    "fold": ([-1e-4], 2, 0),
    "transcritical": ([-1e-3], 2, 0),
    "pitchfork": ([-1e-4], 3, 0),
}


def analyzed(system, at):
    return bifurcation(system.field, system.variables, system.parameters, at, system.discrete)


@pytest.mark.parametrize(("kind", "discrete"), CASES)
def test_a_rounded_point_in_any_units_is_refined_and_named(kind, discrete):
    system = Disguised(kind, discrete, seed=1, decades=4)
    found = analyzed(system, system.rounded(4))
    assert (found.kind, found.nondegenerate, found.transversal) == (kind, True, True)
    for (name, value), truth in zip(found.at.items(), system.point, strict=True):
        assert abs(value - truth) <= found.errors[name] < 1e-6 * abs(truth)
    if kind not in ("fold", "transcritical", "fold-hopf", "double-hopf"):
        assert found.criticality == CRITICALITY[system.sign]
    if kind in ("fold", "pitchfork", "hopf", "flip", "neimark-sacker", "bautin"):
        assert found.side == ("above" if system.sign < 0 else "below")


@pytest.mark.parametrize(("kind", "discrete"), CASES)
def test_each_predicted_orbit_is_near_a_true_one_that_is_as_stable(kind, discrete):
    system = Disguised(kind, discrete, seed=2)
    found = analyzed(system, system.rounded(6))
    shifts, equilibria, cycles = PROBES.get(kind, ([-1e-3], 1, 1))
    signs = {"fold-hopf": [1, 1], "bogdanov-takens": [1, 1], "double-hopf": [system.sign, 1]}
    shifts = np.multiply(shifts, signs.get(kind, system.sign))
    values = {p: float(found.at[p]) + shift for p, shift in zip(system.parameters, shifts, strict=True)}
    orbits = [orbit for orbit in found.branch(values) if orbit.kind != "torus"]
    assert [orbit.kind for orbit in orbits] == ["equilibrium"] * equilibria + ["cycle"] * cycles
    truth = Truth(system.field, system.variables, values, discrete)
    size = np.ptp(np.vstack([orbit.states for orbit in orbits]), axis=0).max() / 2
    for orbit in orbits:
        if period := truth.check(orbit, size, accuracy=0.03):
            assert orbit.period == pytest.approx(period, rel=2e-4)


def test_the_check_fails_for_a_wrong_size_or_stability():
    system = Disguised("hopf", False, seed=2)
    found = analyzed(system, system.rounded(6))
    values = {found.parameter: float(found.at[found.parameter]) - system.sign * 1e-3}
    rest, cycle = found.branch(values)
    truth = Truth(system.field, system.variables, values, False)
    wider = rest.state + 1.1 * (cycle.states - rest.state)
    for wrong in (replace(cycle, states=wider), replace(cycle, stability=rest.stability)):
        with pytest.raises(AssertionError):
            truth.check(wrong, cycle.amplitude.max(), accuracy=0.03)


@pytest.mark.parametrize(("kind", "discrete"), [case for case in CASES if case[0] != "double-hopf"][::2])
def test_float_coefficients_are_within_their_errors_of_the_exact_ones(kind, discrete):
    system = Disguised(kind, discrete, seed=3)
    exact, rounded = analyzed(system, system.point), analyzed(system, system.rounded(3))
    assert exact.kind == kind and not sp.Tuple(*exact.coefficients.values()).has(sp.Float)
    for name, value in exact.coefficients.items():
        assert abs(complex(value) - complex(rounded.coefficients[name])) <= rounded.errors[name] < 1e-5
