"""Any number of copies, in any layer, with frozen weights or a penalty, against the wider problem itself."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import symplateau as spl
from symplateau import examples
from symplateau.claims import cases, statements
from symplateau.claims.predictions import full_escape_time
from symplateau.plateau.coordinates import Coordinates
from symplateau.plateau.narrower import varied
from symplateau.plateau.parting import time_to_part
from symplateau.plateau.rule import Signs, judge
from symplateau.plateau.shares import exact_shares
from symplateau.series.balls import Balls

INPUTS = np.random.default_rng(0).normal(size=(60, 2))
ONE_UNIT, THETA = spl.Network([2, 1, 1], bias=False), np.array([1.0, -0.6, 1.5])


def prescribed(diagonal, copies=2, **changes):
    narrow = spl.prescribe_H(ONE_UNIT, THETA, INPUTS, np.diag(diagonal)).plateau.narrow
    return spl.find_plateau(varied(narrow, **changes), THETA, copies=copies)


def beside(plateau, shares, size=1e-3, seed=0):
    offset = size * np.random.default_rng(seed).normal(size=plateau.problem.size)
    return plateau.theta(shares) + offset * ~plateau.problem.frozen


share_lists = st.lists(st.sampled_from([-0.75, -0.25, 0, 0.25, 0.5]), min_size=1, max_size=3)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    share_lists, st.sampled_from([(1, 2), (-1, -2), (1, -1)]), st.sampled_from([1e-3, 1e-7]), st.booleans()
)
def test_verdict_nullity_and_unstable_directions_agree(others, diagonal, size, frozen):
    shares = [1 - sum(others), *others]
    plateau = prescribed(size * np.array(diagonal), len(shares), frozen=[False, False, frozen])
    nullity, found = plateau.nullity(shares, digits=15), plateau.unstable_directions(shares)
    negative = sorted(float(value) for value in nullity.eigenvalues[nullity.count :] if value < 0)
    assert plateau.measurement.count_directions(shares) == (len(negative), nullity.count)
    assert_allclose(-found.rates, negative, rtol=1e-5)
    hessian = plateau.problem.hessian(plateau.theta(shares))
    assert_allclose(found.directions @ hessian, -found.rates[:, None] * found.directions, atol=1e-13)
    assert plateau.classify(shares) == ("saddle" if negative or (0 in shares and not frozen) else "minimum")


@pytest.mark.parametrize("size", [1e-3, 1e-7])
@pytest.mark.parametrize("diagonal", [(1, 2), (-1, -2), (1, -1)])
@pytest.mark.parametrize("shares", [[0.4, 0.6], [1.5, -0.5], [0.2, 0.3, 0.5], [2, -0.4, -0.6]])
def test_diagnose_agrees_with_classify(size, diagonal, shares):
    plateau = prescribed(size * np.array(diagonal), len(shares))
    (finding,) = spl.diagnose(plateau.problem, plateau.theta(shares)).findings
    assert finding.verdict == plateau.classify(shares)


def test_a_minimum_needs_every_premise():
    signs, half = Signs(H=(1, 1)), exact_shares(0.5)
    assert judge(signs, half).verdict == "minimum"
    for change in ({"H": (0, 1)}, {"H": None}, {"M_is_zero": None}, {"nondegenerate": False}):
        assert judge(replace(signs, **change), half).verdict == "undetermined"
    assert judge(replace(signs, H=None, M_is_zero=False), half).verdict == "saddle"


def test_shares_are_exact_and_checked():
    assert exact_shares([1 / 3] * 3) == (Fraction(1, 3),) * 3
    assert exact_shares(np.float32([0.1, 0.9, 0]))[2] == 0
    plateau = prescribed((1e-3, 1e-3), 3)
    for shares, message in ((0.5, "3 copies"), ([1, 1, 1], "sum to 1"), ([[1, 0, 0]], "3 copies")):
        with pytest.raises(spl.InputError, match=message):
            plateau.classify(shares)
    for call in (plateau.center_manifold, plateau.drift, lambda: plateau.to_xi(np.zeros(9))):
        with pytest.raises(spl.AssumptionError, match="two copies"):
            call()
    assert "3 equal shares: minimum, one positive share: saddle" in repr(plateau)
    assert "fails" not in {result.status for result in spl.verify(plateau)}


@pytest.mark.parametrize("sizes", [[2, 2, 1, 1], [2, 2, 2, 1]])
def test_a_unit_of_the_first_layer(sizes):
    network, inputs = spl.Network(sizes, bias=False), np.random.default_rng(0).normal(size=(200, 2))
    theta = np.array([2, 0.5, -0.5, 2, *([1.5, -1, 2] if sizes[2] == 1 else [2, -1, 1, 2, 1, -1.5])])
    data = spl.Data(inputs, network.predict(theta, inputs)[:, 0] + 0.05 * np.sin(3 * inputs[:, 0]))
    plateau, shares = (
        spl.find_plateau(spl.Problem(network, data), theta, 1, layer=0, copies=3),
        [1, 0.5, -0.5],
    )
    assert plateau.problem.network.sizes[1] == 4
    assert_allclose(plateau.problem.gradient(plateau.theta(shares)), 0, atol=1e-13)
    assert plateau.classify(shares) == "saddle"
    values = np.linalg.eigvalsh(plateau.problem.hessian(plateau.theta(shares)))
    assert_allclose(-plateau.unstable_directions(shares).rates, values[values < -1e-12])
    assert int(plateau.nullity(shares, digits=15)) == np.sum(np.abs(values) < 1e-12)
    start = beside(plateau, shares)
    assert_allclose(plateau.escape_time(start), full_escape_time(plateau, start, 0.1, 1e7), rtol=1e-2)


@pytest.mark.parametrize(
    "changes", [{}, {"penalty": 1e-4}, {"frozen": [0, 0, 1]}, {"frozen": [1, 0, 0]}], ids=str
)
def test_the_time_for_three_copies(changes):
    plateau = prescribed((-3e-3, -2e-3), 3, **changes)
    start = beside(plateau, [0.2, 0.3, 0.5])
    assert_allclose(plateau.escape_time(start), full_escape_time(plateau, start, 0.1, 1e7), rtol=1e-2)
    # With one positive share the set attracts, but a penalty slides the shares off that part.
    start = beside(plateau, [2, -0.4, -0.6])
    assert plateau.classify([2, -0.4, -0.6]) == ("saddle" if "penalty" in changes else "minimum")
    assert_allclose(plateau.escape_time(start), full_escape_time(plateau, start, 0.1, 1e6), rtol=3e-2)


def test_a_penalty_levels_the_shares_of_an_attracting_line():
    plateau = spl.find_plateau(varied(examples.example1().narrow, penalty=1e-4), [0.5, 1.1])
    assert_allclose(plateau.problem.penalty, 1e-4)
    assert [plateau.classify(lam) for lam in (0.5, 0.2, 2)] == ["minimum", "minimum", "saddle"]
    end = spl.flow(plateau.problem, plateau.theta(0.2), 3e5, progress=False).theta[0, -1]
    assert_allclose(end, plateau.theta(0.5), atol=1e-6)
    assert plateau.escape_time(plateau.theta(0.2)) == np.inf
    assert int(plateau.nullity(0.5)) == 0
    with pytest.raises(spl.AssumptionError, match="equal shares"):
        plateau.nullity(0.2)
    assert "fails" not in {result.status for result in spl.verify(plateau)}


def test_the_time_for_units_anywhere_in_a_wider_layer():
    plateau = cases.wider()
    theta = beside(plateau, 0.4)
    moved = theta[[2, 3, 0, 1, 4, 5, 7, 6, 8]]
    assert_allclose(
        time_to_part(plateau.problem, 0, (0, 2), moved, 0.1), plateau.escape_time(theta), rtol=1e-4
    )


def test_a_time_that_rounding_would_decide_is_refused():
    plateau = examples.example1()
    with pytest.raises(spl.AssumptionError, match="rounding"):
        plateau.escape_time(plateau.theta(2) + np.array([3e-15, 0, 0, 0]))


def test_threads_give_the_serial_results_and_leave_the_precision():
    plateau, digits = cases.few_samples(), mpmath.mp.dps
    jobs = [(lam, places) for lam in (0.3, 1, 1 - Fraction(1, 10**30)) for places in (15, 60)]

    def work(job):
        return plateau.nullity(*job), plateau.escape_time(beside(plateau, 0.4, seed=job[1]))

    with ThreadPoolExecutor(3) as pool:
        threaded = list(pool.map(work, jobs))
    assert pickle.loads(pickle.dumps(threaded)) == list(map(work, jobs))
    assert mpmath.mp.dps == digits


def test_nullity_is_the_same_where_balls_lack_a_function(monkeypatch):
    plateau = prescribed((1e-3, 2e-3))
    on_balls = plateau.nullity(1, digits=30)
    monkeypatch.setattr(Balls, "functions", {})
    on_mpmath = plateau.nullity(1, digits=30)
    assert on_balls.count == on_mpmath.count == 3
    assert abs(on_balls.smallest_nonzero - on_mpmath.smallest_nonzero) < 1e-30


def test_the_rank_in_charts_fails_for_a_wrong_jacobian(monkeypatch):
    plateau = examples.example1()
    monkeypatch.setattr(Coordinates, "jacobian", lambda *_: np.random.default_rng(0).normal(size=(4, 4)))
    assert statements.rank_in_charts(plateau).status == "fails"


def test_a_penalty_that_pulls_the_copies_far_apart_leaves_the_verdict_open():
    plateau = spl.find_plateau(varied(examples.example1(100).narrow, penalty=0.01), [0.5, 1.1])
    assert [plateau.classify(lam) for lam in (0.5, 0.45, 0.1)] == ["minimum", "minimum", "undetermined"]
    assert plateau.escape_time(plateau.theta(0.1)) < plateau.escape_time(plateau.theta(0.45)) == np.inf


@pytest.mark.parametrize(
    ("shares", "changes"), [(0.3, {}), ([1 / 3] * 3, {"penalty": 1e-3}), (0.5, {"frozen": [0, 0, 1]})]
)
def test_the_flow_leaves_along_the_unstable_manifold(shares, changes):
    narrow = cases.few_samples()
    plateau = spl.find_plateau(
        varied(narrow.narrow, **changes), narrow.minimum.theta, copies=np.size(shares) + np.isscalar(shares)
    )
    theta, found = plateau.theta(shares), plateau.unstable_directions(shares)
    end = spl.flow(
        plateau.problem, theta + 1e-6 * found.directions[0], np.log(2e4) / found.rates[0], progress=False
    ).theta[0, -1]
    gaps = []
    for order in (1, 2, 4):
        manifold = pickle.loads(pickle.dumps(plateau.unstable_manifold(shares, order)))
        assert len(manifold.reduced) == len(found.rates)
        over = [manifold.variables.index(name) for name in manifold.reduced]
        gaps.append(np.linalg.norm(manifold.lift(end[over]) - end))
    assert gaps[2] < gaps[1] / 10 < gaps[0] / 100


def test_a_minimum_has_no_unstable_manifold():
    with pytest.raises(spl.AssumptionError, match="no unstable direction"):
        examples.example1().unstable_manifold(0.5)


def test_plots_of_three_copies():
    plateau = prescribed((-3e-3, -2e-3), 3)
    ax = spl.plots.escape(plateau, beside(plateau, [0.2, 0.3, 0.5]), Figure().subplots())
    _, _, predicted, actual = ax.lines
    assert_allclose(predicted.get_xdata()[0], actual.get_xdata()[0], rtol=1e-2)
    with pytest.raises(spl.AssumptionError, match="two copies"):
        spl.plots.singular_line(plateau)
