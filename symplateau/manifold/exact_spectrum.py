"""Split an exact characteristic polynomial into its center and hyperbolic factors.

No eigenvalue is computed. A map is treated as a flow, through the Cayley transform λ = (1+s)/(1-s), which
takes the inside of the unit circle to the left half plane.
"""

from dataclasses import dataclass

import sympy as sp
from sympy.polys.matrices import DomainMatrix

from symplateau.errors import AssumptionError
from symplateau.manifold.float_spectrum import axis_name
from symplateau.series.signs import NEGATIVE, POSITIVE, ZERO, possible_signs, vanishes

LAMBDA = sp.Dummy("λ")


@dataclass(frozen=True)
class Factor:
    """A monic factor of the characteristic polynomial, and the part of it whose roots are on the axis."""

    whole: list[sp.Expr]  # coefficients, highest power first
    center: list[sp.Expr]
    attracts: bool | None  # whether all other roots are stable; None if that depends on the symbols


def split_spectrum(jacobian: sp.Matrix, discrete: bool) -> list[Factor]:
    """Every irreducible factor of the characteristic polynomial, as often as it occurs."""
    factors = []
    for block in jacobian.strongly_connected_components():
        for coefficients, multiplicity in _factorize(jacobian.extract(block, block)):
            factors += [_classify(coefficients, discrete)] * multiplicity
    return factors


def _factorize(block: sp.Matrix) -> list[tuple[list[sp.Expr], int]]:
    if block.rows == 1:
        return [([sp.S.One, -block[0]], 1)]
    if all(entry.is_Rational for entry in block):
        polynomial = sp.Poly(DomainMatrix.from_Matrix(block).to_dense().charpoly(), LAMBDA, domain=sp.QQ)
        return [(factor.monic().all_coeffs(), k) for factor, k in polynomial.factor_list()[1]]
    coefficients = [_tidy(c) for c in block.charpoly(LAMBDA).all_coeffs()]
    numerator = sp.together(sum(c * LAMBDA**k for k, c in enumerate(coefficients[::-1]))).as_numer_denom()[0]
    factors = []
    for factor, multiplicity in sp.Poly(numerator, extension=True).factor_list()[1]:
        lead, *rest = sp.Poly(factor.as_expr(), LAMBDA).all_coeffs()
        if rest:
            factors.append(([sp.S.One, *(_tidy(c / lead) for c in rest)], multiplicity))
    return factors


def _tidy(coefficient: sp.Expr) -> sp.Expr:
    if vanishes(coefficient):
        return sp.S.Zero
    return sp.simplify(coefficient) if coefficient.has(sp.Function) else sp.cancel(coefficient.expand())


def _classify(factor: list[sp.Expr], discrete: bool) -> Factor:
    flow = _cayley(factor) if discrete else factor
    if len(flow) == 2 and any(map(vanishes, flow)):
        return Factor(factor, factor, True)
    if len(flow) % 2 and all(map(vanishes, flow[1::2])):
        return _classify_even(factor, flow[::2], discrete)
    if not _is_hyperbolic(flow):
        raise _undecided(factor, discrete)
    return Factor(factor, [sp.S.One], _is_hurwitz(flow))


def _cayley(factor: list[sp.Expr]) -> list[sp.Expr]:
    degree = len(factor) - 1
    plus, minus = sp.Poly([1, 1], LAMBDA), sp.Poly([-1, 1], LAMBDA)
    images = [(plus ** (degree - k) * minus**k).all_coeffs() for k in range(degree + 1)]
    return list(sp.Matrix([factor]) * sp.Matrix(images))


def _classify_even(factor: list[sp.Expr], in_squares: list[sp.Expr], discrete: bool) -> Factor:
    """Roots come as ±s, and are on the axis where s² is negative; otherwise one of the two is unstable."""
    if len(in_squares) == 2:
        signs = possible_signs(in_squares[0] * in_squares[1])
        if signs != NEGATIVE and -1 in signs:
            raise _undecided(factor, discrete)
        return Factor(factor, [sp.S.One], False) if signs == NEGATIVE else Factor(factor, factor, True)
    negative = _negative_roots(in_squares)
    if negative is None:
        raise _undecided(factor, discrete)
    if len(negative) == len(in_squares) - 1:
        return Factor(factor, factor, True)
    pairs = [LAMBDA**2 - 2 * (1 + y) / (1 - y) * LAMBDA + 1 if discrete else LAMBDA**2 - y for y in negative]
    return Factor(factor, sp.Poly(sp.Mul(*pairs), LAMBDA, domain=sp.EX).all_coeffs(), False)


def _negative_roots(coefficients: list[sp.Expr]) -> list[sp.Expr] | None:
    if all(c.is_number and c.is_algebraic for c in coefficients):
        return [y for y in sp.Poly(coefficients, LAMBDA, extension=True).real_roots() if y.is_negative]
    if len(coefficients) != 3:
        return None
    a, b, c = coefficients
    discriminant = sp.expand(b**2 - 4 * a * c)
    if possible_signs(discriminant) == NEGATIVE:
        return []
    roots = [-b / (2 * a) + sign * sp.sqrt(discriminant / a**2) / 2 for sign in (-1, 1)]
    product, total = possible_signs(a * c), possible_signs(-a * b)
    if product == NEGATIVE:
        return roots[:1]
    if product == POSITIVE and total == POSITIVE:
        return []
    real = -1 not in possible_signs(discriminant) or _is_sum_of_squares(discriminant)
    return roots if real and product == POSITIVE and total == NEGATIVE else None


def _is_sum_of_squares(expression: sp.Expr) -> bool:
    """Whether completing the square in one symbol shows that the expression is not negative."""
    for symbol in expression.free_symbols:
        polynomial = expression.as_poly(symbol)
        if polynomial is not None and polynomial.degree() == 2:
            a, b, c = polynomial.all_coeffs()
            if possible_signs(a) == POSITIVE and -1 not in possible_signs(sp.expand(4 * a * c - b**2)):
                return True
    return False


def _is_hyperbolic(flow: list[sp.Expr]) -> bool:
    """Of an irreducible polynomial that is not even."""
    if all(c.is_Rational for c in flow):
        return True  # it would share a root on the axis with its mirror image, and so equal it
    ends = possible_signs(flow[0] * flow[-1])
    if 0 in ends:
        return False
    if len(flow) == 2 or (len(flow) == 3 and ends == NEGATIVE):
        return True
    # At a root iω the even and the odd part vanish together.
    parts = [sp.Poly(flow[start::2], LAMBDA).as_expr() for start in (0, 1)]
    return 0 not in possible_signs(sp.resultant(*parts, LAMBDA))


def _is_hurwitz(flow: list[sp.Expr]) -> bool | None:
    """Routh's test that all roots lie to the left, given that none is on the axis."""
    monic = [c / flow[0] for c in flow]
    if any(possible_signs(c) <= NEGATIVE | ZERO for c in monic):
        return False
    upper, lower = monic[::2], monic[1::2]
    while lower:
        signs = possible_signs(lower[0])
        if signs != POSITIVE:
            return None if 1 in signs else False
        row = [a - b * upper[0] / lower[0] for a, b in zip(upper[1:], [*lower[1:], 0], strict=False)]
        upper, lower = lower, [x if x.is_number else sp.cancel(x) for x in row]
    return True


def _undecided(factor: list[sp.Expr], discrete: bool) -> AssumptionError:
    polynomial = sum(c * sp.Symbol("λ") ** k for k, c in enumerate(factor[::-1]))
    subject = f"the eigenvalue {-factor[1]} is" if len(factor) == 2 else f"the roots of {polynomial} are"
    return AssumptionError(
        f"Cannot decide whether {subject} on the {axis_name(discrete)}: the signs are unknown. Declare the "
        "symbols' signs, as in Symbol('a', positive=True), give them values, or list those that are near a "
        "critical value in `parameters`."
    )
