"""The public calls: choose the arithmetic that the coefficients call for, and set up the engine."""

import functools
from collections.abc import Callable
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from sympy.functions.elementary.trigonometric import TrigonometricFunction

from symplateau.codegen.kernel import compile_expressions
from symplateau.errors import InputError
from symplateau.manifold.arguments import read_system
from symplateau.manifold.engine import MAX_ORDER, Chart, Graph
from symplateau.manifold.equations import forcing
from symplateau.manifold.linear import column_echelon
from symplateau.manifold.modes import read_modes
from symplateau.manifold.result import CenterManifold, InvariantManifold, manifold
from symplateau.manifold.smooth import ARGUMENT
from symplateau.manifold.solution import Reduction, plain_graph, serialized
from symplateau.manifold.subspace import exact_engine, float_engine, not_a_graph
from symplateau.manifold.system import System, require_real
from symplateau.manifold.tape import Tape
from symplateau.series.domains import FLOATS, Floats, Multiprecision
from symplateau.validation import Array, integer, positive, within_limit

MAX_DIGITS = 10_000
ROUNDINGS = 900  # the default tolerance, in roundings of the least precise coefficient: 1e-13 for float64
CANCELLED = 50  # roundings that a sum may leave where its true value is 0
SHORT = 12  # bits; a float with no more, such as 0.75, is taken to be exact


@serialized
def invariant_manifold(
    field: Any,
    variables: Any,
    modes: Any,
    order: int = 5,
    at: Any = None,
    parameters: Any = (),
    over: Any = None,
    discrete: bool = False,
    *,
    assume: Any = (),
    digits: int | None = None,
    tolerance: float | None = None,
) -> InvariantManifold:
    """The invariant manifold that is tangent to some modes of an equilibrium, in the given variables.

    Exact input gives exact output, and floats give floats of their precision.

    Parameters
    ----------
    field : list, Matrix or dict
        The rate of each variable, or its next value if `discrete`. Or equations such as
        ``Eq(x(t).diff(t, 2), -x(t))`` and ``Eq(x(n + 1), x(n) / 2)``.
    variables : list
        Symbols, or terms such as ``x(t)`` and ``x[0]``.
    modes : {"center", "stable", "unstable", "slow"} or callable
        "slow" keeps the zero eigenvalues, or if there are none those nearest the axis. A function says
        whether to keep an eigenvalue; a complex pair is kept if either member is.
    order : int
        The total degree in the coordinates and the parameters.
    at : list or dict, optional
        The equilibrium and the parameters' critical values; what is left out is 0. A value may depend on the
        parameters, or on variables that give the position along a curve of equilibria.
    parameters : list or dict
        Symbols to expand in, perhaps with their critical values. Any other symbol is a real constant.
    over : list or dict, optional
        The coordinates: variables, expressions in them, or a dict that names such expressions.
    discrete : bool
        Whether the system is a map.
    assume : list
        Inequalities among the constants.
    digits : int, optional
        Compute in mpmath, to this many digits.
    tolerance : float, optional
        The relative accuracy of float coefficients. By default it is 900 roundings.

    Returns
    -------
    InvariantManifold

    Raises
    ------
    AssumptionError
        If the point is no equilibrium, no eigenvalue is chosen, or a resonance stands in the way.

    References
    ----------
    Cabré, Fontich and de la Llave, The parameterization method for invariant manifolds I.

    Examples
    --------
    >>> x, y = sp.symbols("x y")
    >>> invariant_manifold([-x, y + x**2], [x, y], "stable", order=3).graph
    {y: -x**2/3}
    """
    system, modes = read_system(field, variables, at, parameters, over, discrete, assume), read_modes(modes)
    order = integer(order, "order")
    within_limit(order, MAX_ORDER, "orders", "Lower `order`.")
    if digits is not None:
        digits = integer(digits, "digits", most=MAX_DIGITS)
    if tolerance is not None and positive(tolerance, "tolerance") > 1e-3:
        raise InputError(f"`tolerance` must be at most 0.001, not {tolerance}.")
    return manifold(functools.partial(reduction_of, system, modes, order, digits, tolerance))


def center_manifold(
    field: Any,
    variables: Any,
    order: int = 5,
    at: Any = None,
    parameters: Any = (),
    over: Any = None,
    discrete: bool = False,
    *,
    assume: Any = (),
    digits: int | None = None,
    tolerance: float | None = None,
) -> CenterManifold:
    """The center manifold of x' = field(x), or of x → field(x) if `discrete`, in the given variables.

    Parameters
    ----------
    field, variables, order, at, parameters, over, discrete, assume, digits, tolerance
        As for `invariant_manifold`.

    Returns
    -------
    CenterManifold

    References
    ----------
    Carr, Applications of Centre Manifold Theory.

    Examples
    --------
    >>> x, y = sp.symbols("x y")
    >>> center_manifold([x * y, -y - x**2], [x, y], order=4).graph
    {y: -2*x**4 - x**2}
    """
    options = {"assume": assume, "digits": digits, "tolerance": tolerance}
    found = invariant_manifold(field, variables, "center", order, at, parameters, over, discrete, **options)
    assert isinstance(found, CenterManifold)
    return found


def reduction_of(
    system: System, modes: Any, order: int, digits: int | None, tolerance: float | None
) -> Reduction:
    """The system with its spectrum split, in the arithmetic that its numbers call for."""
    tape = Tape(system.outputs, system.symbols, system.point, system.conditions)
    literals = {*system.point, *tape.literals()}
    require_real(literals, "field")
    floats = {x for x in literals if x.is_Float}.union(*(x.atoms(sp.Float) for x in literals if x.args))
    constants = {c for x in literals if not x.is_Number for c in x.free_symbols} - {ARGUMENT}
    _refuse_namesakes(system, constants | system.declared - {*system.symbols})
    for symbol in system.declared - constants - {*system.symbols}:
        if not symbol.is_Dummy and symbol.name in {constant.name for constant in constants}:
            raise InputError(
                f"`assume` holds a second symbol named {symbol.name!r}. Use the field's own Symbol."
            )
    _refuse_time(system, constants - system.declared)
    as_floats, given, sure = bool(floats and constants), system, True
    if not constants and (floats or digits or tolerance):
        domain, default = _precision(floats, digits)
        accuracy = default if tolerance is None else float(tolerance)
        engine, split = float_engine(system, tape, modes, order, domain, accuracy, tolerance is not None)
    elif digits or tolerance:
        raise InputError(
            f"`digits` and `tolerance` need numbers, but {min(constants, key=str)} has no value."
        )
    else:
        if as_floats:  # beside free symbols, floats count as the exact numbers that they stand for
            system, sure = system.with_exact_numbers()
            tape = Tape(system.outputs, system.symbols, system.point, system.conditions)
        engine, split = exact_engine(system, tape, modes, order, not sure)

    def restricted(values: dict[Any, Any]) -> Reduction:
        return reduction_of(system.replaced(values), modes, order, None, None)

    style = functools.partial(_chart, system) if system.chart else plain_graph
    # The default tolerance is a safe bound. What cancels in fact leaves far less, unless the point has play.
    rounding = 1.0 if tolerance or getattr(engine.field, "play", None) is not None else CANCELLED / ROUNDINGS
    nudged = None if sure else lambda: reduction_of(given.nudged(), modes, order, None, None)
    return Reduction(
        system, engine, split, order, _true_field(system), style, as_floats, restricted, rounding, nudged
    )


def _chart(system: System, engine: Any) -> Graph:
    """The style whose coordinates are the entries of the system's `chart` that `over` names."""
    linear, size, domain = engine.linear, len(system.symbols), engine.linear.domain
    over = system.over or [system.names[i] for i in linear.center[: linear.dimension]]
    offered = [name for name, _, _ in system.chart]
    outputs = [size + offered.index(name) for name in over]
    parameters = list(range(system.size, size))
    gradients = np.vstack(
        [engine.field.linearize()[1][outputs], np.eye(size, dtype=domain.dtype)[parameters]]
    )
    basis = linear.embedded(np.eye(len(gradients), dtype=domain.dtype), domain)
    matrix, floor = domain.matmul(gradients, basis), 0
    if not domain.exact:  # in units in which each entry is a sum of terms of size at most 1
        terms = abs(gradients) @ abs(basis) * linear.units[linear.center]
        matrix = matrix * linear.units[linear.center] / np.maximum(terms.max(axis=1, keepdims=True), 1e-300)
        floor = engine.field.tolerance ** (2 / 3)
    if len(column_echelon(matrix, [range(len(matrix))] * len(matrix), domain, floor)[0]) < len(matrix):
        raise not_a_graph(system, linear.center[: linear.dimension])
    return Chart(linear, outputs + parameters, gradients)


def _refuse_time(system: System, constants: set[sp.Symbol]) -> None:
    """Refuse a constant that is named as time, or that may be time and drives an oscillation."""
    for constant in sorted(constants, key=str):
        if constant.is_Dummy or constant.name not in ("t", "time", "tau", *("n", "k") * system.discrete):
            continue
        waves = sp.Tuple(*system.field).atoms(TrigonometricFunction, sp.Pow)
        driven = [w for w in waves if (w.base == -1 and w.exp.has(constant) if w.is_Pow else w.has(constant))]
        if driven or constant.name in ("t", "time"):
            remedy = f"If {constant} is a constant, say so with assume=[Q.real({constant})]"
            raise forcing(min(driven, key=str) if driven else constant, remedy)


def _refuse_namesakes(system: System, constants: set[sp.Expr]) -> None:
    names = {symbol.name for symbol in system.symbols if not symbol.is_Dummy}
    for constant in constants:
        if constant.is_Symbol and not constant.is_Dummy and constant.name in names:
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
        return FLOATS, ROUNDINGS * 2.0**-accurate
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
        return (matrix.T @ states.T + kernel(*states.T)).T

    return field
