"""Soundness above all: the balls hold mpmath's values, and false statements are never proved."""

from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import flint
import mpmath
import numpy as np
import pytest
import sympy as sp

import symplateau as spl
from symplateau.claims import cases
from symplateau.series.domains import Multiprecision

a, x, y, t = sp.symbols("a x y t")
mp = mpmath.MPContext()
mp.dps = 45  # three times the digits that are asked for
DIGITS = 15

ACTIVATIONS = {
    "tanh": mp.tanh,
    "logistic": lambda s: 1 / (1 + mp.exp(-s)),
    "sgm": lambda s: (1 + mp.tanh(s)) / 2,
    "erf": mp.erf,
    "softplus": lambda s: mp.log(1 + mp.exp(s)),
    "gelu": lambda s: s * mp.ncdf(s),
    "silu": lambda s: s / (1 + mp.exp(-s)),
    a / sp.sqrt(1 + a**2): lambda s: s / mp.sqrt(1 + s * s),
    sp.atan(a) + sp.sin(a) / 3: lambda s: mp.atan(s) + mp.sin(s) / 3,
    sp.asinh(a): mp.asinh,
}
LOSSES = {
    "squared": lambda out, target: (out - target) ** 2 / 2,
    "binary_cross_entropy": lambda out, target: mp.log(1 + mp.exp(out)) - target * out,
    "poisson": lambda out, target: mp.exp(out) - target * out,
    sp.Lambda((y, t), sp.log(sp.cosh(y - t))): lambda out, target: mp.log(mp.cosh(out - target)),
}


def exact(ball):
    return mp.ldexp(*map(int, ball.man_exp()))


def holds(ball, value):
    return abs(exact(ball.mid()) - value) <= exact(ball.rad()) < 1e-13


@pytest.mark.parametrize(("seed", "activation"), list(enumerate(ACTIVATIONS)), ids=str)
def test_enclosures_on_samples_hold_the_values_of_mpmath(seed, activation):
    rng, loss = np.random.default_rng(seed), list(LOSSES)[seed % len(LOSSES)]
    phi, ell = ACTIVATIONS[activation], LOSSES[loss]
    network, inputs = spl.Network([1, 1, 1], activation, bias=False), rng.uniform(0.1, 2, 8)
    outputs = network.predict([0.8, 0.6], inputs)[:, 0] + 0.01 * rng.normal(size=8)
    targets = {"poisson": np.exp(outputs), "binary_cross_entropy": 1 / (1 + np.exp(-outputs))}.get(
        loss, outputs
    )
    plateau = spl.find_plateau(spl.Problem(network, spl.Data(inputs, targets), loss, scale=3), [0.8, 0.6])
    proof = spl.prove(plateau, digits=DIGITS)

    def wide(w1, w2, v1, v2):
        pairs = zip(inputs.tolist(), targets.tolist(), strict=True)
        return (
            3 * mp.fsum(ell(v1 * phi(w1 * s) + v2 * phi(w2 * s), mp.mpf(target)) for s, target in pairs) / 8
        )

    def narrow(w, v):
        return wide(w, w, v, 0)

    gradient = [lambda w, v, n=n: mp.diff(narrow, (w, v), n) for n in ((1, 0), (0, 1))]
    w, v = mp.findroot(gradient, (plateau.w[0], plateau.v))
    H = 2 * (
        mp.diff(wide, (w, w, v / 2, v / 2), (2, 0, 0, 0)) - mp.diff(wide, (w, w, v / 2, v / 2), (1, 1, 0, 0))
    )
    Q, P, R = (mp.diff(narrow, (w, v), n) for n in ((2, 0), (1, 1), (0, 2)))
    balls = [*proof.theta.entries(), proof.loss, *(getattr(proof, name)[0, 0] for name in "HQPRM")]
    assert all(map(holds, balls, [w, v, narrow(w, v), H, Q - H, P, R, 0]))
    assert not holds(proof.H[0, 0], -H)
    assert proof.classify(0.5) == ("minimum" if H > 0 else "saddle") == plateau.classify(0.5)


@pytest.mark.parametrize(("seed", "activation"), list(enumerate(ACTIVATIONS)), ids=str)
def test_gaussian_enclosures_hold_the_integrals_of_mpmath(seed, activation):
    loss, variance = list(LOSSES)[(seed + 3) % len(LOSSES)], 0.3 + seed / 7
    phi, ell = ACTIVATIONS[activation], LOSSES[loss]
    data = spl.Data.gaussian((1 + sp.sin(x) / (2 + x**2)) / 2, [x], cov=variance)
    problem = spl.Problem(
        spl.Network([1, 1, 1], activation, bias=False), data, loss, penalty=0.1, frozen=[1, 0]
    )
    proof = spl.prove(problem, spl.minimize(problem, [0.7, 0.3]).x, digits=DIGITS)
    w, v = (exact(ball.mid()) for ball in proof.theta.entries())

    def integrand(z):
        s = z * mp.sqrt(variance)
        return ell(v * phi(w * s), (1 + mp.sin(s) / (2 + s * s)) / 2) * mp.npdf(z)

    value = mp.quad(integrand, mp.linspace(-15, 15, 16), method="gauss-legendre")
    assert w == 0.7
    assert holds(proof.loss, value + mp.mpf(0.1) * (w * w + v * v) / 2)


@pytest.mark.parametrize(("activation", "bias"), [("erf", False), ("relu", False), (a**3 - a, True)])
def test_closed_forms_hold_the_values_of_mpmath(activation, bias):
    rng = np.random.default_rng(3)
    teacher, student = (spl.Network([4, units, 1], activation, bias) for units in (2, 1))
    weights, factor = teacher.initialize(1), np.eye(4) + rng.normal(size=(4, 4)) / 5
    data = spl.Data.teacher(teacher, weights, cov=factor @ factor.T, noise=0.3)
    problem = spl.Problem(student, data, scale=1.1, penalty=1e-3)
    first, second = teacher.unpack(weights)
    fit = spl.minimize(problem, student.pack([first[:1], second[:, : 1 + bias]]))
    proof, domain = spl.prove(problem, fit.x, digits=DIGITS), Multiprecision(mp.dps)
    theta, hessian = domain.from_floats(fit.x), problem.hessian(fit.x)
    for _ in range(4):
        loss, gradient, *_ = problem.evaluate(theta, 1, domain)
        theta = theta - domain.from_floats(np.linalg.solve(hessian, gradient.astype(float)))
    assert all(map(holds, [*proof.theta.entries(), proof.loss], map(mp.mpf, [*theta, loss])))


def test_a_teacher_in_many_inputs_has_the_moments_of_the_floats():
    rng, teacher = np.random.default_rng(0), spl.Network([12, 14, 1], "erf", bias=False)
    data = spl.Data.teacher(teacher, np.r_[rng.normal(size=12 * 14) / 4, np.ones(14)])
    plateau = spl.find_plateau(spl.Problem(teacher.resized(0, 1), data), np.r_[rng.normal(size=12) / 4, 2])
    proof = spl.prove(plateau, digits=DIGITS)
    moments = {name: plateau.narrow.layers[0].moment(plateau.minimum.theta, 0, name) for name in "HPQR"}
    for name, moment in moments.items():
        assert np.allclose(np.array(getattr(proof, name).entries(), float), np.ravel(moment))
    assert tuple(np.sign(np.linalg.eigvalsh(moments["H"]))) == proof.signs.H


def test_example_1_against_the_published_digits():
    proof = spl.prove(spl.examples.example1())
    published = "0.472199665161144053921256", "1.134343756583909660666028", "0.049543154401788455646680"
    for ball, digits in zip([*proof.theta.entries(), proof.H[0, 0]], published, strict=True):
        assert abs(exact(ball.mid()) - mp.mpf(digits)) < 1e-24 and ball.rad() < 1e-30
    tiny = Fraction(1, 10**40)
    found = [(proof.classify(lam), proof.nullity(lam)) for lam in (1 - tiny, 1, 1 + tiny, [0.25, 0.25, 0.5])]
    assert found == [("minimum", 1), ("saddle", 2), ("saddle", 1), ("minimum", 2)]
    assert "Milnor-like attractor" in str(proof) and "H in [0.0495431544" in str(proof)
    assert r"H &\in [0.0495431544" in proof.latex() and proof.latex().isascii()


def test_two_correlated_inputs_against_the_moments_of_a_gaussian():
    cov = np.array([[2.0, -0.75], [-0.75, 0.5]])
    data = spl.Data.gaussian(sp.exp(x / 2) * y, [x, y], cov)
    proof = spl.prove(spl.Problem(spl.Network([2, 1], bias=False), data), [-0.24, 1.28], digits=DIGITS)
    # By Stein's lemma, the best linear fit is the mean gradient of the teacher.
    assert all(map(holds, proof.theta.entries(), [-0.75 / 4 * mp.exp(0.25), mp.exp(0.25)]))


@pytest.mark.parametrize("faint", [-1e-13, 1e-13])
def test_a_faint_eigenvalue_keeps_its_sign(faint):
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    H, theta = rotation * [1e-3, 2e-3, faint] @ rotation.T, [0.3, 1.0, -0.7, 0.1, 1.2]
    proof = spl.prove(spl.prescribe_H(spl.Network([2, 1, 1]), theta, rng.normal(size=(200, 2)), H).plateau)
    assert (np.sign(faint), 1, 1) == proof.signs.H
    assert proof.is_attractor == (faint > 0)


def test_an_H_that_is_exactly_zero_is_undetermined():
    proof = spl.prove(spl.examples.realizable(), digits=5)
    assert proof.H[0, 0].contains(0) and proof.H[0, 0].rad() < 1e-40  # it raised the precision by itself
    assert proof.classify(0.5) == proof.nullity(0.5) == "undetermined"
    assert not proof.is_attractor


@pytest.mark.parametrize("lam", [0.3, 0.5, 1, 2])
@pytest.mark.parametrize("offset", [0, 1e-7])
def test_a_point_of_the_flat_line_is_never_isolated(lam, offset):
    plateau = spl.examples.example1(samples=30)
    with pytest.raises(spl.UnprovedError, match=r"The in.* failed"):
        spl.prove(plateau.problem, plateau.theta(lam) + offset * np.arange(4), digits=10)


def test_a_degenerate_minimum_and_a_point_on_a_slope_are_not_proved():
    data, network = spl.Data([1.0, 2.0], [1.0, 2.0]), spl.Network([1, 1], bias=False)
    with pytest.raises(spl.UnprovedError):
        spl.prove(spl.Problem(network, data, sp.Lambda((y, t), (y - t) ** 4)), [1.001])
    with pytest.raises(spl.UnprovedError, match="Newton's point"):
        spl.prove(spl.Problem(network, data), [5.0])


def test_the_index_of_a_saddle():
    rng = np.random.default_rng(0)
    problem = spl.Problem(spl.Network([1, 1, 1], bias=False), spl.Data(*rng.normal(size=(2, 20))))
    proof = spl.prove(problem, [1e-3, -1e-3])
    assert (proof.verdict, proof.index) == ("saddle", 1)
    assert all(ball.contains(0) for ball in proof.theta.entries())


@pytest.mark.parametrize(
    ("sizes", "loss"),
    [([2, 1, 2], "squared"), ([1, 1, 4], "squared"), ([2, 1, 2], "softmax"), ([2, 1, 3], "softmax")],
)
def test_the_nullity_with_several_outputs_is_that_of_the_hessian(sizes, loss):
    rng, network = np.random.default_rng(1), spl.Network(sizes, bias="hidden")
    theta, inputs = 1.5 * network.initialize(2), rng.normal(size=(60, sizes[0]))
    targets = network.predict(theta, inputs) + 0.05 * rng.normal(size=(60, sizes[-1]))
    if loss == "softmax":
        loss, targets = "softmax_cross_entropy", np.exp(targets) / np.exp(targets).sum(axis=1, keepdims=True)
    plateau = spl.find_plateau(spl.Problem(network, spl.Data(inputs, targets), loss), theta)
    proof = spl.prove(plateau, digits=DIGITS)
    for lam in (0.3, 1, 2):
        values = np.linalg.eigvalsh(plateau.problem.hessian(plateau.theta(lam)))
        assert proof.nullity(lam) == np.sum(np.abs(values) < 1e-12)
        assert proof.classify(lam) == plateau.classify(lam)


@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_the_units_of_the_data_do_not_matter(scale):
    plateau = cases.biased()
    data = spl.Data(plateau.narrow.data.inputs * [scale, 1], plateau.narrow.data.targets / scale)
    theta = plateau.minimum.theta * [1, 1 / scale, 1, 1 / scale, 1 / scale]
    assert spl.prove(spl.find_plateau(plateau.narrow.with_data(data), theta)).signs.H == (1, 1, 1)


def test_threads_agree_with_a_serial_run_and_leave_the_precision_alone():
    plateau, bits = spl.examples.example1(samples=30), flint.ctx.prec

    def run(digits):
        return str(spl.prove(plateau, digits=digits))

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, [10, 80] * 4)) == [run(10), run(80)] * 4
    assert flint.ctx.prec == bits


def gaussian(teacher, activation="tanh", variables=(x,)):
    problem = spl.Problem(
        spl.Network([len(variables), 1, 1], activation), spl.Data.gaussian(teacher, variables)
    )
    return problem, np.ones(problem.size)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: gaussian(sp.sin(x), "relu"), spl.AssumptionError, "kink"),
        (lambda: gaussian(sp.besselj(0, x)), spl.AssumptionError, "no enclosure of besselj"),
        (lambda: gaussian(sp.exp(x**2 / 20)), spl.AssumptionError, "tails"),
        (lambda: gaussian(sp.sin(x * y) + t, variables=(x, y, t)), spl.LimitError, "one or two inputs"),
        (
            lambda: (spl.Problem(spl.Network([1, 200, 1]), spl.Data([1], [1])), np.ones(601)),
            spl.LimitError,
            "300",
        ),
        (lambda: (spl.examples.example1().narrow,), spl.InputError, "a Problem and a θ"),
        (lambda: (spl.examples.example1(), 30), spl.InputError, "by name"),
    ],
)
def test_refusals(make, error, message):
    arguments = make()
    with pytest.raises(error, match=message):
        spl.prove(*arguments)


def test_the_most_digits_are_reached():
    assert spl.prove(spl.examples.example1(samples=10), digits=1000).H[0, 0].rad() < flint.arb(10) ** -1000


@pytest.mark.parametrize("factor", [-1, 1e-12, 1e6])
def test_a_wrong_hessian_in_floats_costs_only_time(factor, monkeypatch):
    plateau = spl.examples.example1(samples=30)
    problem, theta = plateau.narrow, plateau.minimum.theta
    expected = spl.prove(problem, theta)
    monkeypatch.setattr(problem, "hessian", lambda _: factor * plateau.minimum.hessian)
    proof = spl.prove(problem, theta)
    assert proof.index == 0 and proof.theta.overlaps(expected.theta) and proof.loss.rad() < 1e-30


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [1e-308, 1e300])
def test_the_scale_of_the_loss_may_reach_the_ends_of_the_floats(scale):
    plateau = spl.examples.example1(samples=30)
    problem = spl.Problem(plateau.narrow.network, plateau.narrow.data, scale=scale)
    assert spl.prove(problem, plateau.minimum.theta).theta.overlaps(spl.prove(plateau).theta)


def test_too_much_work_is_refused_before_a_hessian_in_floats(monkeypatch):
    problem = spl.Problem(spl.Network([1, 90, 1]), spl.Data(np.arange(2_000), np.zeros(2_000)))
    monkeypatch.setattr(problem, "hessian", None)
    with pytest.raises(spl.LimitError, match="products of balls"):
        spl.prove(problem, np.ones(problem.size))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_soft_labels_whose_sum_is_rounded_keep_the_flat_directions_of_a_softmax(dtype):
    rng, network = np.random.default_rng(0), spl.Network([2, 1, 3])
    theta, inputs = 1.5 * network.initialize(0), rng.normal(size=(12, 2))
    odds = np.exp(network.predict(theta, inputs) + 0.05 * rng.normal(size=(12, 3))).astype(dtype)
    data = spl.Data(inputs, odds / odds.sum(axis=1, keepdims=True))
    plateau = spl.find_plateau(spl.Problem(network, data, "softmax_cross_entropy"), theta)
    proof = spl.prove(plateau)
    assert [int(plateau.nullity(lam)) for lam in (0.5, 1)] == [proof.nullity(0.5), proof.nullity(1)] == [4, 6]


@pytest.mark.parametrize("power", [6, 30])
def test_the_nullity_far_along_the_line_is_the_proved_one(power):
    rng, network, large = np.random.default_rng(0), spl.Network([1, 1, 2]), Fraction(10**power)
    theta, inputs = np.array([0.3, 1.2, 0, 1, 0, -2]), rng.normal(size=20)
    data = spl.Data(inputs, network.predict(theta, inputs) + 0.02 * rng.normal(size=(20, 2)))
    for narrow, start in [(spl.Problem(network, data), theta), (spl.examples.example1().narrow, [0.5, 1])]:
        plateau = spl.find_plateau(narrow, start, copies=3)
        proof = spl.prove(plateau, digits=3)
        for shares in ([large, -large, 1], [large, 1 / large, 1 - large - 1 / large]):
            assert int(plateau.nullity(shares, digits=15)) == proof.nullity(shares) == 2
