"""The pieces of a proof, each against values that it must enclose."""

import mpmath
import numpy as np
import pytest
import sympy as sp
from flint import acb, arb

from symplateau import derive
from symplateau.codegen.kernel import Kernel, module_source
from symplateau.codegen.stable import stabilize
from symplateau.errors import AssumptionError
from symplateau.proof.analytic import Affine, ComplexBalls, as_ball
from symplateau.proof.cubature import gaussian_rule
from symplateau.proof.envelopes import Envelope, Envelopes
from symplateau.proof.inertia import eigenvalue_signs
from symplateau.series.balls import Balls

x = sp.Symbol("x", real=True)
UNARY = [
    *(sp.tanh, sp.erf, sp.sin, sp.atan, sp.asinh, sp.cosh, sp.exp),
    lambda e: sp.log(1 + sp.exp(e)),
    lambda e: 1 / (1 + sp.exp(-e)),
    lambda e: 1 / (2 + e**2),
    lambda e: sp.log(1 + e**2),
    lambda e: (1 + e**2) ** sp.Rational(-2, 3),
    lambda e: sp.sqrt(3 + e**2),
    lambda e: e**3 - 2 * x,
    lambda e: e * x / 3 + 1,
]


def random_expression(seed):
    rng, expression = np.random.default_rng(seed), x
    for index in rng.integers(len(UNARY), size=2):
        expression = UNARY[index](expression * sp.Rational(int(rng.choice([-3, -1, 1, 2])), 2))
    return expression


def evaluate(expression, domain, argument):
    source = module_source("", [Kernel("f", "", [x], stabilize(expression))], "ball")
    return np.ravel(domain.load(source).f(np.array([argument])))[0]


@pytest.mark.parametrize("seed", range(60))
def test_an_envelope_bounds_its_function(seed):
    expression = random_expression(seed)
    try:
        envelope = evaluate(expression, Envelopes(15), Envelope.coordinate())
    except AssumptionError:
        assert expression.has(sp.exp, sp.cosh)  # nothing else grows too fast
        return
    for point in (-40, -7.5, -1, 1, 1.25, 3, 40):
        with Balls(30) as domain:
            value, r = evaluate(expression, domain, arb(point)), arb(abs(point))
            assert not (value < envelope.low or value > envelope.high)
            assert not abs(value) > envelope.size * r**envelope.degree * (envelope.rate * r).exp()
            assert not (envelope.decay.is_finite() and value < (-envelope.decay * r).exp())


@pytest.mark.parametrize("seed", range(60))
def test_a_complex_ball_holds_the_continuation_from_the_real_axis(seed):
    expression, rng = random_expression(seed), np.random.default_rng(seed)
    center, radius = rng.uniform(-2, 2), rng.uniform(0.02, 0.25)  # near enough for principal branches
    region = np.array([acb(arb(center, radius), arb(0, radius))])
    ball = as_ball(evaluate(expression, ComplexBalls(15), Affine.coordinates(region)[0]))
    function = sp.lambdify(x, expression, "mpmath")
    for corner in (1 + 1j, 1 - 1j, -1 + 1j, 0.3j, -1):
        assert not ball.is_finite() or ball.contains(acb(complex(function(center + 0.99 * radius * corner))))


@pytest.mark.parametrize(
    ("expression", "height"),
    [(sp.tanh(x), 1.58), (sp.log(1 + sp.exp(x)), 3.15), (sp.atan(x), 1.01), (sp.sqrt(1 + x**2), 1.01)],
)
def test_a_ball_that_holds_a_singularity_is_not_finite(expression, height):
    def on(size):
        return as_ball(evaluate(expression, ComplexBalls(15), acb(arb(0, 0.1), arb(0, size))))

    assert on(height / 2).is_finite() and not on(height).is_finite()


@pytest.mark.parametrize("digits", [1, 4, 12])
@pytest.mark.parametrize("width", [1e-6, 1e-2, 1])
def test_a_rule_sees_a_narrow_peak(width, digits):
    peak = 1 / (1 + ((x - sp.Rational(1, 3)) / sp.Rational(width)) ** 2)
    with Balls(40) as domain:
        rule = gaussian_rule(lambda point, balls: np.array([evaluate(peak, balls, point[0])]), 1, digits)
        source = module_source("", [Kernel("f", "", [x], peak)], "ball")
        ball = domain.load(source).f(rule.points[0]) @ rule.weights + rule.error[0]
        with mpmath.workdps(50):  # Voigt's profile
            z = (mpmath.mpf(1) / 3 + 1j * mpmath.mpf(width)) / mpmath.sqrt(2)
            true = width * mpmath.sqrt(mpmath.pi / 2) * (mpmath.exp(-z * z) * mpmath.erfc(-1j * z)).real
            assert ball.contains(arb(str(true))) and ball.rad() < 10.0 ** (1 - digits)


@pytest.mark.parametrize("seed", range(20))
def test_signs_of_a_matrix_with_a_known_inertia(seed):
    rng = np.random.default_rng(seed)
    signs = rng.integers(-1, 2, size=5)
    with Balls(60) as domain:
        basis = domain.from_floats(rng.normal(size=(5, 5)) * 10.0 ** rng.integers(-5, 5, size=(5, 1)))
        matrix = basis * domain.from_floats(signs * 10.0 ** rng.integers(-25, 1, size=5)) @ basis.T
        assert eigenvalue_signs(matrix).tolist() == sorted(signs)
        assert not eigenvalue_signs(matrix + arb(0, 1e12)).any()


def test_the_tail_of_an_envelope_is_the_derived_one():
    tail = derive("proofs")["tail"]
    values = {symbol: {"s": 0.5 + 3 / 6, "R": 6}[symbol.name] for symbol in tail.free_symbols}
    envelope = Envelope(
        arb.neg_inf(), arb.pos_inf(), size=arb(5), degree=arb(3), rate=arb(0.5), decay=arb.pos_inf()
    )
    bound = float(envelope.tail(6, dimension=1))
    assert bound == pytest.approx(2 * 5 * 6**3 * np.exp(-3) * float(tail.subs(values)))
    true = 10 * mpmath.quad(lambda r: r**3 * mpmath.exp(r / 2) * mpmath.npdf(r), [6, mpmath.inf])
    assert true < bound < 1.1 * true
