"""`center_manifold`: choose the arithmetic that the coefficients call for, and run the engine."""

import functools
from collections.abc import Callable
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from symplateau.codegen.kernel import compile_expressions
from symplateau.errors import InputError
from symplateau.manifold.engine import MAX_ORDER
from symplateau.manifold.result import CenterManifold
from symplateau.manifold.smooth import ARGUMENT
from symplateau.manifold.splitting import exact_engine, float_engine
from symplateau.manifold.system import System, exact_value, read_system, require_real
from symplateau.manifold.tape import Tape
from symplateau.series.domains import Floats, Multiprecision
from symplateau.validation import Array, integer, positive, within_limit

MAX_DIGITS = 10_000
ROUNDINGS = 900  # the default tolerance, in roundings of the least precise coefficient: 1e-13 for float64
SHORT = 12  # bits; a float with no more, such as 0.75, is taken to be exact


def center_manifold(
    field: Any,
    variables: Any,
    order: int = 5,
    at: Any = None,
    parameters: Any = (),
    over: Any = None,
    discrete: bool = False,
    *,
    digits: int | None = None,
    tolerance: float | None = None,
) -> CenterManifold:
    """The center manifold of x' = field(x), or of x → field(x) if `discrete`, in the given variables.

    `at` is the equilibrium: a list for the variables (and perhaps the parameters), or a dict; what it leaves
    out is 0. `parameters` are expanded about their values in `at`, and count toward `order`; any other symbol
    is a real constant. `over` names the variables that the manifold is a graph over.

    Exact input gives exact output, and floats give floats of their precision, or of `digits` digits.
    `tolerance` is the relative accuracy of float coefficients, which decides what counts as zero.

    >>> x, y = sp.symbols("x y")
    >>> center_manifold([x * y, -y - x**2], [x, y], order=4).graph
    {y: -2*x**4 - x**2}
    """
    system = read_system(field, variables, at, parameters, over, discrete)
    order = integer(order, "order")
    within_limit(order, MAX_ORDER, "orders", "Lower `order`.")
    if digits is not None:
        digits = integer(digits, "digits", most=MAX_DIGITS)
    if tolerance is not None and positive(tolerance, "tolerance") > 1e-3:
        raise InputError(f"`tolerance` must be at most 0.001, not {tolerance}.")
    tape = Tape(system.field, system.symbols, system.point)
    literals = {*system.point, *tape.literals()}
    require_real(literals, "field")
    floats = {number for x in literals for number in ([x] if x.is_Float else x.atoms(sp.Float))}
    constants = {c for x in literals if not x.is_Number for c in x.free_symbols} - {ARGUMENT}
    _refuse_namesakes(system, constants)
    result = functools.partial(
        CenterManifold,
        variables=system.variables,
        parameters=system.parameters,
        order=order,
        true_field=_true_field(system),
    )
    if not constants and (floats or digits or tolerance):
        domain, default = _precision(floats, digits)
        accuracy = default if tolerance is None else float(tolerance)
        return result(float_engine(system, tape, order, domain, accuracy), tolerance=accuracy)
    if digits or tolerance:
        raise InputError(
            f"`digits` and `tolerance` need numbers, but {min(constants, key=str)} has no value."
        )
    if not floats:
        return result(exact_engine(system, tape, order))
    # Beside free symbols, floats are computed with as the exact numbers that they stand for.
    meant = {x: exact_value(x) for e in system.field + system.point for x in e.atoms(sp.Float)}
    system = system.replaced({x: value for x, (value, _) in meant.items()})
    tape = Tape(system.field, system.symbols, system.point)
    rounded = not all(sure for _, sure in meant.values())
    return result(exact_engine(system, tape, order, rounded), as_floats=True)


def _refuse_namesakes(system: System, constants: set[sp.Expr]) -> None:
    names = {symbol.name for symbol in system.symbols if not symbol.is_Dummy}
    for constant in constants:
        if constant.name in names:
            raise InputError(
                f"The field holds a second symbol named {constant.name!r}, whose assumptions differ from "
                "those of the variable or parameter. Use one Symbol for both."
            )


def _precision(floats: set[sp.Float], digits: int | None) -> tuple[Floats | Multiprecision, Any]:
    """The arithmetic of the most precise float, and the tolerance of the least precise."""
    bits = mpmath.libmp.dps_to_prec(digits) if digits else max((x._prec for x in floats), default=0)
    bits = max(bits, 53)
    accurate = max(24, min([bits, *(x._prec for x in floats if x._mpf_[3] > SHORT)]))
    if digits is None and bits == 53:
        return Floats(), ROUNDINGS * 2.0**-accurate
    domain = Multiprecision(max(mpmath.libmp.prec_to_dps(bits), 15))
    return domain, domain.context.ldexp(ROUNDINGS, -accurate)


def _true_field(system: System) -> Callable[[Array], Array]:
    """The field itself, on rows of states. It is compiled when first called."""

    @functools.cache
    def parts() -> tuple[Array, Callable[..., Any]]:
        # Linear terms go in a matrix: a large system has far too many to print as code.
        rows = {symbol: i for i, symbol in enumerate(system.symbols)}
        matrix, rest = np.zeros((len(rows), len(rows))), []
        for j, equation in enumerate(system.field):
            terms = [term.as_coeff_Mul() for term in sp.Add.make_args(equation)]
            for coefficient, factor in terms:
                if factor in rows:
                    matrix[rows[factor], j] += float(coefficient)
            rest.append(
                sp.Add(*(coefficient * factor for coefficient, factor in terms if factor not in rows))
            )
        return matrix, compile_expressions(system.symbols, rest)

    def field(states: Array) -> Array:
        matrix, kernel = parts()
        return states @ matrix + np.stack(kernel(*states.T), axis=-1)

    return field
