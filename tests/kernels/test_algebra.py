import random

import pytest
import sympy as sp

from symplateau.codegen.algebra import gathered, slope_of

x, y = sp.symbols("x y", real=True)


def random_expression(rng, depth):
    if not depth:
        return rng.choice([x, y, x - 2 * y, x / 3 + 1, sp.sqrt(2) * y, sp.besselj(1, x)])
    first, second = (random_expression(rng, depth - 1) for _ in range(2))
    return rng.choice(
        [first + second, first * second, first / (1 + second**2), sp.exp(-first), sp.sin(first), 2**first]
    )


@pytest.mark.parametrize("seed", range(12))
def test_slopes_and_gathered_forms_have_sympys_values(seed):
    expression, point = random_expression(random.Random(seed), 2), {x: 0.37, y: -1.21}
    for ours, theirs in [
        (slope_of(expression, x), expression.diff(x)),
        (gathered(expression), expression),
        (gathered(expression, lambda leaf: leaf == y), expression),
    ]:
        assert float(ours.subs(point)) == pytest.approx(float(theirs.subs(point)), rel=1e-11)


def test_gathering_factors_and_finds_a_zero_but_not_with_a_sign_flipped():
    assert (
        gathered((x**2 - 1) * y / (2 * x + 2) + x, lambda leaf: leaf == y)
        == sp.Mul(x - 1, y, 1 / sp.S(2)) + x
    )
    square = (sp.exp(x) + sp.sqrt(2) * sp.exp(-x)) ** 2 - sp.exp(2 * x) - 2 * sp.exp(-2 * x)
    assert gathered(square - 2 * sp.sqrt(2)) == 0
    assert gathered(square + 2 * sp.sqrt(2)) == 4 * sp.sqrt(2)
