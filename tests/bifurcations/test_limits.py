"""Degenerate points, refusals, and the result as an object."""

import pickle

import numpy as np
import pytest
import sympy as sp

from symplateau.bifurcations import bifurcation
from symplateau.errors import AssumptionError, InputError

x, y, z, mu, nu, a = sp.symbols("x y z mu nu a")
R = sp.Rational
LORENZ = [10 * (y - x), mu * x - y - x * z, x * y - R(8, 3) * z]


@pytest.mark.parametrize("start", [0, 1e-3])
@pytest.mark.parametrize(
    ("rate", "kind", "nondegenerate", "transversal", "criticality"),
    [
        (mu - x**4, "fold", False, True, "undetermined"),
        (mu - x**3, "cusp", True, False, "supercritical"),
        (mu * x + x**5, "pitchfork", False, True, "subcritical"),
        (mu**2 * x - x**3, "pitchfork", True, False, "undetermined"),
        (mu**2 + x**2, "fold", True, False, "undetermined"),
        (mu**2 - x**2, "transcritical", True, True, "supercritical"),
        (sp.tanh((1 + mu) * x) - x, "pitchfork", True, True, "supercritical"),
    ],
)
def test_degenerate_points_on_a_line(rate, kind, nondegenerate, transversal, criticality, start):
    found = bifurcation([rate], [x], [mu], [start, 2 * start])
    assert (found.kind, found.nondegenerate, found.transversal) == (kind, nondegenerate, transversal)
    assert found.criticality == criticality


def test_a_line_of_equilibria_is_named():
    found = bifurcation([mu * x, x**2 * mu - y], [x, y], [mu], [0, 0, 0])
    assert not found.nondegenerate and "consists of equilibria" in repr(found)


def test_a_pair_that_only_touches_the_axis_is_not_transversal():
    growth = sp.expand(-((mu - 1.3) ** 2)) - x**2 - y**2
    found = bifurcation([growth * x - y, growth * y + x], [x, y], [mu], [0, 0, 1.301])
    assert (found.kind, found.transversal, found.criticality, found.side) == (
        "hopf",
        False,
        "undetermined",
        None,
    )


def test_the_error_of_the_parameter_reaches_the_verdict():
    """The field fixes μ only to about 1e-7, and l1 vanishes with it."""
    growth = sp.expand(1e-6 * (mu - 1.3)) + 1.0 - sp.exp(1e-6 * (1.3 - mu)) + (mu - 1.3) * (x**2 + y**2)
    growth -= (x**2 + y**2) ** 2
    found = bifurcation([growth * x - y, growth * y + x], [x, y], [mu], [0, 0, 1.301])
    assert (found.kind, found.coefficients["l1"]) == ("bautin", 0)
    assert abs(found.at[mu] - 1.3) <= found.errors[mu]


def test_a_coefficient_near_its_error_gives_no_verdict():
    found = bifurcation([mu * x - y + (1 + 3e-12) * x**3 - 3 * x * y**2, x], [x, y], [mu], [0, 0, 0])
    assert (found.kind, found.nondegenerate, found.criticality) == ("hopf", None, "undetermined")
    with pytest.raises(AssumptionError, match="too near its error"):
        found.branch(0.01)


def test_a_slow_stable_eigenvalue_does_not_hide_the_one_that_crosses():
    field = [10 - mu * x * y - x / 100, mu * x * y - 0.61 * y, y / 10 - z / 100]
    assert bifurcation(field, [x, y, z], [mu], {x: 1000, mu: 6e-4}).at[mu] == pytest.approx(6.1e-4)
    with pytest.raises(AssumptionError, match="Further off"):
        bifurcation(field, [x, y, z], [mu], {x: 1000, mu: 1e-4})


def test_a_conserved_quantity_is_named_as_a_cause():
    with pytest.raises(AssumptionError, match="conserved"):
        bifurcation([mu * y - x * y, x * y - mu * y], [x, y], [mu], [1.0, 0, 1.0])


def test_a_small_coefficient_is_not_taken_for_zero():
    growth = mu - 1.3 + 1e-9 * (x**2 + y**2) - (x**2 + y**2) ** 2
    field = [growth * x - y, growth * y + x]
    assert bifurcation(field, [x, y], [mu], [0.01, 0, 1.301]).criticality == "subcritical"


@pytest.mark.parametrize("cos", [0, R(-1, 2), 0.0, -0.5])
def test_a_strong_resonance_has_no_verdict(cos):
    found = bifurcation([y, (mu - 1) * x + 2 * cos * y + x**2 - y**3], [x, y], [mu], [0, 0, 0], True)
    assert (found.kind, found.nondegenerate, found.criticality) == ("neimark-sacker", False, "undetermined")
    with pytest.raises(AssumptionError, match="resonance"):
        found.branch(0.01)


def test_a_degenerate_flip_is_decided_by_the_second_iterate():
    found = bifurcation([-(1 + mu) * x + x**2 - x**3], [x], [mu], [0, 0], True)
    step = -x + x**2 - x**3
    assert sp.expand(step.subs(x, step)).coeff(x, 5) == 2 * found.coefficients["l2"] > 0
    assert (found.nondegenerate, found.criticality) == (False, "subcritical")


def test_an_unstable_direction_makes_a_supercritical_branch_unstable():
    found = bifurcation([mu * x - x**3, y], [x, y], [mu], [0, 0, 0])
    assert (found.criticality, found.stability) == ("supercritical", "unstable")
    assert {orbit.stability for orbit in found.branch(0.01)} == {"unstable"}


def test_a_point_between_two_bifurcations_is_ambiguous():
    field = [(mu - 1) * x - x**3, (mu - 1.02) * y - z - y**3, y]
    with pytest.raises(AssumptionError, match="about as near"):
        bifurcation(field, [x, y, z], [mu], [0, 0, 0, 1.01])
    assert bifurcation(field, [x, y, z], [mu], [0, 0, 0, 1.01], kind="hopf").at[mu] == pytest.approx(1.02)
    assert bifurcation(field, [x, y, z], [mu], [0, 0, 0, 1.001]).kind == "pitchfork"


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (
            (LORENZ, [x, y, z], [mu], [4.9, 4.9, 9, 10]),
            AssumptionError,
            "near no known bifurcation.*mu = 24.73",
        ),
        (([mu - x], [x], [mu], [1.0, 1.0]), AssumptionError, "near no known bifurcation"),
        ((LORENZ, [x, y, z], [mu], [8, 8, 24, 25]), AssumptionError, "as a float"),
        ((LORENZ, [x, y, z], [mu], [0, 0, 0, 1], False, "hopf"), AssumptionError, "is a pitchfork"),
        ((LORENZ, [x, y, z], [mu], [0, 0, 0, 1], False, "flip"), InputError, "discrete"),
        ((LORENZ, [x, y, z], [mu], [0, 0, 0, 1], False, "saddle"), InputError, "`kind` must be one of"),
        ((LORENZ, [x, y, z], [], [0, 0, 0]), InputError, "is empty"),
        ((LORENZ, [x, y, z], [nu], [0, 0, 0, 1]), InputError, "does not hold"),
        (([mu * x - x**3, mu * y - y**3], [x, y], [mu], [0, 0, 0]), AssumptionError, "none of the kinds"),
        (([mu - sp.Abs(x)], [x], [mu], [0.0, 0.0]), AssumptionError, "kink"),
        (([mu - x**2 + sp.nan], [x], [mu], [0.1, 0.0]), InputError, "finite|does not hold"),
    ],
)
def test_refusals_name_the_cause(arguments, error, message):
    with pytest.raises(error, match=message):
        bifurcation(*arguments)


def test_a_second_order_equation():
    t = sp.Symbol("t")
    u = sp.Function("u")(t)
    found = bifurcation([sp.Eq(u.diff(t, 2), (mu - u**2) * u.diff(t) - u)], [u], {mu: 0.002}, {u: 0})
    assert float(found.amplitude[u].subs(mu, 0.01)) == pytest.approx(0.2)


@pytest.mark.parametrize("at", [[0.5, 0.5, 2.01], [R(1, 2), R(1, 2), 2]])
def test_results_pickle(at):
    found = bifurcation([mu * x * (1 - y), x], [x, y], [mu], at, discrete=True)
    copy = pickle.loads(pickle.dumps(found))
    assert repr(copy) == repr(found) and copy.coefficients == found.coefficients
    orbits = pickle.loads(pickle.dumps(found.branch(2.01)))
    assert np.array_equal(copy.branch(2.01)[1].states, orbits[1].states)


@pytest.mark.parametrize("one", [1, 1.0])
@pytest.mark.parametrize(("old", "side"), [(-2 * mu, "above"), (mu, "below")])
def test_at_names_the_old_branch(old, side, one):
    found = bifurcation([one * (x - mu) * (x + 2 * mu)], [x], [mu], {x: old})
    assert (found.kind, found.side) == ("transcritical", side)


def test_the_rounding_of_the_point_is_no_coefficient():
    found = bifurcation([mu * x + sp.sin(y) * x**2 - x**3, sp.sin(y)], [x, y], [mu], [0, 3.14, 0])
    assert (found.kind, found.criticality) == ("pitchfork", "supercritical")


def test_rounded_floats_beside_symbols_decide_nothing_by_their_rounding():
    rate = mu * x + 2**0.5 * x * y - 2 * x**3 - a**2 * x**5
    with pytest.raises(InputError, match="only their rounding"):
        bifurcation([rate, 2**0.5 * x**2 - y], [x, y], [mu], [0, 0])
    assert bifurcation([rate, x**2 - y], [x, y], [mu], [0, 0]).criticality == "supercritical"


def test_a_branch_needs_numbers():
    found = bifurcation([mu - a * x**2], [x], [mu], [0, 0], assume=[a > 0])
    for value, message in ((0.1, "a has no value"), ([1, 2], "`value` must be"), ({nu: 1}, "not among")):
        with pytest.raises(InputError, match=message):
            found.branch(value)


@pytest.mark.parametrize("rate", [1e-170, 1e160])
def test_the_unit_of_time_changes_no_verdict(rate):
    assert bifurcation([rate * (mu - x**2)], [x], [mu], at=[0.01, 0.001]).side == "above"
    found = bifurcation([rate * (mu * x - y - x**3), rate * (x + mu * y)], [x, y], [mu], at=[0, 0, 0.01])
    assert (found.criticality, found.side) == ("supercritical", "above")
    assert float(found.coefficients["omega"]) / rate == pytest.approx(1)
