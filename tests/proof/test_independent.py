"""Proofs on unusual problems, against networks and integrals that are written out in mpmath."""

import pickle
import re

import mpmath
import numpy as np
import pytest
import sympy as sp
from flint import arb, arb_mat

import symplateau as spl
from symplateau.plateau.shares import split_unit
from symplateau.series.balls import Balls

a, x, y, t = sp.symbols("a x y t")
mp = mpmath.MPContext()
mp.dps = 60
DIGITS = 20
numbers = np.frompyfunc(mp.mpf, 1, 1)
ACTIVATIONS = [sp.tanh(a), a / (1 + sp.exp(-a)), sp.atan(a) + a / 4, (a + sp.sqrt(a**2 + 4)) / 2, sp.sin(a)]


def exact(ball):
    return mp.ldexp(*map(int, ball.man_exp()))


def holds(ball, value, width=1e-15):
    return abs(exact(ball.mid()) - value) <= exact(ball.rad()) + mp.mpf(10) ** -38 < width


def in_mpmath(variables, expression):
    functions = {
        name: getattr(mp, name) for name in ("exp", "log", "sqrt", "tanh", "atan", "sin", "cosh", "erf")
    }
    return sp.lambdify(variables, expression, [functions])


def sample_loss(problem, weights):
    """The problem's loss as a function of θ, by none of the package's arithmetic."""
    network, data = problem.network, problem.data
    phis = [
        np.frompyfunc(in_mpmath(list(f.expression.free_symbols), f.expression), 1, 1)
        for f in network.activations
    ]
    exp, log = np.frompyfunc(mp.exp, 1, 1), np.frompyfunc(mp.log, 1, 1)

    def loss(theta):
        units = numbers(data.inputs.T)
        for matrix, bias, phi in zip(network.unpack(theta), network.biases, [*phis, np.copy], strict=True):
            units = phi(matrix[:, bias:] @ units + matrix[:, :1] * int(bias))
        if problem.loss_function.separable:
            each = ((units - numbers(data.targets.T)) ** 2).sum(axis=0) / 2
        else:
            each = log(exp(units).sum(axis=0)) - (units * data.targets.T).sum(axis=0)
        return each @ weights / mp.fsum(weights) * problem.scale + (theta * theta) @ problem.penalty / 2

    return loss


def refined(loss, problem, theta):
    """The critical point, by central differences and the floats' Hessian."""
    free, step, point = problem.free, mp.mpf(10) ** -20, numbers(theta)
    hessian, axes = problem.hessian(theta)[np.ix_(free, free)], np.eye(len(theta), dtype=int)[free] * step
    for _ in range(5):
        gradient = [float((loss(point + axis) - loss(point - axis)) / (2 * step)) for axis in axes]
        point[free] -= numbers(np.linalg.solve(hessian, gradient))
    return point


@pytest.mark.parametrize("seed", range(4))
def test_deep_weighted_penalized_and_partly_frozen(seed):
    rng, classes = np.random.default_rng(seed), seed % 2
    activations = [ACTIVATIONS[i] for i in rng.integers(len(ACTIVATIONS), size=2)]
    network = spl.Network([2, 2, 1, 2 + classes], activations, bias=[True, False, True])
    inputs, weights = rng.normal(size=(7, 2)), rng.integers(1, 9, 7)
    targets = rng.permutation(7) % 3 if classes else rng.normal(size=(7, 2))
    penalty, frozen = np.full(network.size, 0.02), rng.random(network.size) < 0.2
    penalty[network.unpack(np.arange(network.size))[-1][:, 0]] = 0  # a softmax can then shift its biases
    data, loss = spl.Data(inputs, targets, weights), "softmax_cross_entropy" if classes else "squared"
    problem = spl.Problem(network, data, loss, scale=0.7, penalty=penalty, frozen=frozen)
    theta = spl.minimize(problem, network.initialize(seed)).x
    proof, reference = (
        spl.prove(problem, theta, digits=DIGITS),
        sample_loss(problem, numbers(weights.tolist())),
    )
    point = refined(reference, problem, theta)
    assert all(map(holds, [*proof.theta.entries(), proof.loss], [*point, reference(point)]))


@pytest.mark.parametrize("frozen", [[], [0], [2], [2, 3], [0, 1]], ids=str)
@pytest.mark.parametrize("width", [1, 2])
def test_copies_in_an_earlier_layer_against_the_wider_hessian(width, frozen):
    rng, network = np.random.default_rng(width), spl.Network([1, 1, width, 1], bias=[True, False, False])
    theta, inputs = np.array([0.3, 1.2, *[1.0, -2.5][:width], *[1.0, 0.8][:width]]), 2 * rng.normal(size=40)
    data = spl.Data(inputs, network.predict(theta, inputs)[:, 0] + 1e-3 * rng.normal(size=40))
    mask = np.isin(np.arange(network.size), frozen)
    plateau = spl.find_plateau(spl.Problem(network, data, frozen=mask), theta, layer=0)
    proof = spl.prove(plateau, digits=10)
    for shares in ([0.25, 0.25, 0.5], [2, -0.5, -0.5], [0.5, 0.5, 0], [2, 0.5, -1.5]):
        wide = network.resized(0, 3)
        free = ~split_unit(network, mask, 0, 0, [1] * 3).astype(bool)
        hessian = spl.Problem(wide, data).hessian(split_unit(network, plateau.minimum.theta, 0, 0, shares))
        values = np.linalg.eigvalsh(hessian[np.ix_(free, free)])
        assert proof.nullity(shares) == np.sum(np.abs(values) < 1e-13)
        if 0 not in shares:
            assert proof.classify(shares) == ("saddle" if values[0] < -1e-13 else "minimum")
    assert not (proof.is_attractor and 2 in frozen)


@pytest.mark.parametrize(
    "teacher",
    [1 / (0.3 + sp.exp(x)), sp.log(0.7 + 0.1 * sp.exp(x)), 0.1 * x + sp.sqrt(0.01 * x**2 + 0.3)],
    ids=str,
)
def test_the_floats_of_a_teacher_are_not_rounded_by_its_rewriting(teacher):
    problem = spl.Problem(spl.Network([1, 1], bias=False), spl.Data.gaussian(teacher, [x]))
    proof = spl.prove(problem, spl.minimize(problem, [0.0]).x, digits=DIGITS)
    names = {f: sp.Dummy() for f in teacher.atoms(sp.Float)}
    function, floats = (
        in_mpmath([x, *names.values()], teacher.xreplace(names)),
        numbers(np.array([*names], float)),
    )
    slope = mp.quad(
        lambda s: s * function(s, *floats) * mp.npdf(s), mp.linspace(-14, 14, 15), method="gauss-legendre"
    )
    assert holds(proof.theta[0, 0], slope)


@pytest.mark.parametrize("activation", ["erf", "relu"])
def test_closed_forms_with_biases_against_an_integral_over_the_student(activation):
    network, cov = spl.Network([2, 1, 1], activation, bias="hidden"), np.array([[1.5, 0.5], [0.5, 0.75]])
    teacher = np.array([0.25, 1.0, -0.5, 1.5])
    data = spl.Data.teacher(network, teacher, cov=cov, noise=0.25)
    problem = spl.Problem(network, data, penalty=0.125)
    proof = spl.prove(problem, spl.minimize(problem, [0.2, 0.9, -0.125, 1.4]).x, digits=DIGITS)
    student = np.array([exact(ball.mid()) for ball in proof.theta.entries()])

    def mean_unit(mean, variance):
        if activation == "erf":
            return mp.erf(mean / mp.sqrt(1 + 2 * variance))
        deviation = mp.sqrt(variance)
        return mean * mp.ncdf(mean / deviation) + deviation * mp.npdf(mean / deviation) if variance else mean

    def product(one, other):
        size = mp.sqrt(one[1:3] @ cov @ one[1:3])
        slope = one[1:3] @ cov @ other[1:3] / size
        rest = 0 if one is other else other[1:3] @ cov @ other[1:3] - slope**2
        points = mp.linspace(-one[0] / size if activation == "relu" else -14, 14, 15)
        return (
            one[3]
            * other[3]
            * mp.quad(
                lambda z: (
                    mean_unit(one[0] + size * z, 0) * mean_unit(other[0] + slope * z, rest) * mp.npdf(z)
                ),
                points,
                method="gauss-legendre",
            )
        )

    teacher = numbers(teacher)
    with mp.workdps(45):
        loss = (product(student, student) + product(teacher, teacher) + 0.25**2) / 2 - product(
            student, teacher
        )
    assert holds(proof.loss, loss + student @ student / 16)


def test_a_heavy_tailed_loss_on_gaussian_inputs():
    data = spl.Data.gaussian(sp.sin(2 * x) + x, [x])
    problem = spl.Problem(
        spl.Network([1, 1, 1], bias=False), data, sp.Lambda((y, t), sp.log(1 + (y - t) ** 2))
    )
    proof = spl.prove(problem, spl.minimize(problem, [1.0, 1.0]).x, digits=10)
    w, v = (exact(ball.mid()) for ball in proof.theta.entries())
    with mp.workdps(30):
        loss = mp.quad(
            lambda s: mp.log(1 + (v * mp.tanh(w * s) - mp.sin(2 * s) - s) ** 2) * mp.npdf(s),
            mp.linspace(-12, 12, 49),
            method="gauss-legendre",
        )
    assert holds(proof.loss, loss, 1e-9)


@pytest.mark.parametrize(
    ("activation", "teacher"),
    [
        ("relu", [0.5, 1, 0, -0.25, -2, 0, 1, 1]),
        ("relu", [0.5, 1, 0, -0.25, 2, 0, 1, 1]),
        (sp.Max(-1, sp.Min(1, a)), [0, 1, 0.3, 0, 0.2, 1.1, 1, 1]),
    ],
)
def test_parallel_kinks_are_not_taken_for_one(activation, teacher):
    network = spl.Network([2, 2, 1], activation, bias="hidden")
    problem = spl.Problem(network.resized(0, 1), spl.Data.teacher(network, teacher), frozen=[1, 1, 1, 0])
    with pytest.raises(spl.AssumptionError, match="parallel"):
        spl.prove(problem, spl.minimize(problem, [0.1, 0.5, 1, 1]).x, digits=10)


def erf_plateau(**options):
    teacher = spl.Network([2, 2, 1], "erf", bias=False)
    problem = spl.Problem(
        teacher.resized(0, 1), spl.Data.teacher(teacher, [1, 0.3, 0.2, 1.1, 1, 1]), **options
    )
    return spl.find_plateau(problem, [0.6, 0.6, 2])


@pytest.mark.parametrize("frozen", [[0, 0, 1], [1, 0, 0]], ids=str)
def test_the_moments_ignore_what_is_frozen_or_penalized(frozen):
    plateau = erf_plateau(frozen=frozen, penalty=0.1 * np.array(frozen))
    proof = spl.prove(plateau, digits=10)
    for name in "HPQR":
        assert np.allclose(np.array(getattr(proof, name).entries(), float), np.ravel(getattr(plateau, name)))
    assert ("H on the weights that learn" in " ".join(str(proof).split())) == bool(frozen[0])


@pytest.mark.parametrize("activation", ["erf", "tanh"])
def test_a_covariance_must_be_semidefinite_to_the_last_bit(activation):
    network = spl.Network([2, 1, 1], activation, bias=False)

    def prove(cov):
        problem = spl.Problem(network, spl.Data.teacher(network, [0.2, 0.1, 1], cov=cov), penalty=1e-3)
        return spl.prove(problem, spl.minimize(problem, [0.2, 0.1, 1]).x, digits=1)

    assert prove(np.full((2, 2), 0.1)).verdict == "minimum"
    with pytest.raises(spl.AssumptionError, match="semidefinite"):
        prove([[0.1, 0.1], [0.1, np.nextafter(0.1, 0)]])


@np.errstate(invalid="ignore")
def test_a_value_outside_its_domain_stays_unknown():
    loss = sp.Lambda((y, t), y**2 + sp.sinc(sp.log(t)))
    with pytest.raises(spl.UnprovedError, match="no finite enclosure"):
        spl.prove(spl.Problem(spl.Network([1, 1], bias=False), spl.Data([1.0], [-1.0]), loss), [0.0])


def test_a_constant_without_an_enclosure_is_named():
    problem = spl.Problem(spl.Network([1, 1, 1], sp.tanh(sp.EulerGamma * a)), spl.Data([1.0], [1.0]))
    with pytest.raises(spl.AssumptionError, match="EulerGamma"):
        spl.prove(problem, np.ones(4))


@pytest.mark.parametrize(("activation", "students", "teachers"), [("tanh", 70, 2), ("erf", 1, 500)])
def test_a_large_expectation_is_refused_before_any_ball_is_summed(
    activation, students, teachers, monkeypatch
):
    teacher = spl.Network([2, teachers, 1], activation)
    data = (
        spl.Data.gaussian(sp.sin(x * y), [x, y])
        if teachers == 2
        else spl.Data.teacher(teacher, teacher.initialize())
    )
    problem = spl.Problem(teacher.resized(0, students), data)
    monkeypatch.setattr(Balls, "apply", None)
    with pytest.raises(spl.LimitError):
        spl.prove(problem, problem.network.initialize() / 10)


def test_a_proof_pickles_to_the_last_bit():
    proof = spl.prove(erf_plateau(), digits=40)
    copy = pickle.loads(pickle.dumps(proof))
    for name, value in vars(proof).items():
        if isinstance(value, arb | arb_mat):
            both = (arb_mat([[v]]) if isinstance(v, arb) else v for v in (value, getattr(copy, name)))
            first, second = ([(exact(b.mid()), exact(b.rad())) for b in v.entries()] for v in both)
            assert first == second
    assert str(copy) == str(proof) and copy.nullity(0.5) == proof.nullity(0.5)


def test_the_latex_is_balanced_and_claims_no_uniqueness_for_a_rounded_ball():
    latex = spl.prove(erf_plateau(), digits=1).latex()
    assert latex.isascii() and latex.count("$") % 2 == 0 and latex.count("{") == latex.count("}")
    assert not re.search(r"(?<!\\)[_^&#%]", latex.partition(r"\begin")[0])
    assert "exactly one" not in latex
