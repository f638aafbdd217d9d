"""center_manifold beside two SymPy scripts that solve for undetermined coefficients order by order.

SymPy's cache is cleared before every call. Our time includes writing the SymPy expressions.
"""

import functools
import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import sympy as sp
from scipy.integrate import solve_ivp
from sympy.core.cache import clear_cache
from sympy.polys.matrices import DomainMatrix
from timing import duration, header, measure, once, row

import symplateau as spl

x, y, z, mu = sp.symbols("x y z mu")
sigma, beta = sp.symbols("sigma beta", positive=True)

# Name, field, center variables and parameters, order, and the graph's linear part, which the scripts get.
SYSTEMS = [
    ("Hopf", {x: y, y: -x - x * z, z: -z + 5 * x**2}, [x, y], 12, {z: 0}),
    ("Takens-Bogdanov", {x: y + z, y: z + x**2, z: -z + y**2 + x * z}, [x, y], 12, {z: 0}),
    ("Hopf, not symmetric", {x: y + x * z, y: -2 * x + y**2, z: -3 * z + x * y}, [x, y], 12, {z: 0}),
    (
        "Lorenz, symbolic σ and β",
        {x: sigma * (y - x), y: (1 + mu) * x - y - x * z, z: x * y - beta * z, mu: 0},
        [x, mu],
        7,
        {y: x, z: 0},
    ),
]


def undetermined_coefficients(field, center, order, linear):
    clear_cache()
    graph = {name: sp.sympify(value) for name, value in linear.items()}
    for degree in range(2, order + 1):
        monomials = list(sp.itermonomials(center, degree, degree))
        unknowns = {name: sp.symbols(f"c_{name}:{len(monomials)}") for name in graph}
        trial = {name: graph[name] + sum(map(sp.Mul, unknowns[name], monomials)) for name in graph}
        rates = {name: sp.sympify(rate).xreplace(trial) for name, rate in field.items()}
        equations = []
        for name, h in trial.items():
            residual = sp.Poly(sp.expand(sum(h.diff(c) * rates[c] for c in center) - rates[name]), *center)
            equations += [value for powers, value in residual.terms() if sum(powers) == degree]
        flat = [c for group in unknowns.values() for c in group]
        (solution,) = sp.linsolve(equations, flat)
        values = dict(zip(flat, map(sp.factor, solution), strict=True))
        graph = {name: h.xreplace(values) for name, h in trial.items()}
    return graph


def in_sparse_rings(field, center, order, linear):
    """The same method tuned: SymPy's sparse rings, and the unknowns only in the linear part of the field."""
    clear_cache()
    names = [*center, *linear]
    constants = sorted(sp.Tuple(*field.values()).free_symbols - set(names), key=str)
    ring, *generators = sp.ring(names, sp.QQ.frac_field(*constants) if constants else sp.QQ)
    xs, ys = generators[: len(center)], generators[len(center) :]
    full = [ring(field[name]) for name in names]

    def part(polynomial, degree):
        return ring({powers: c for powers, c in polynomial.items() if sum(powers) == degree})

    def residuals(rates, graph, degree):
        on = [rate.compose(list(zip(ys, graph, strict=True))) for rate in rates]
        carried = (sum(h.diff(c) * f for c, f in zip(xs, on, strict=False)) for h in graph)
        return [part(change - g, degree) for change, g in zip(carried, on[len(xs) :], strict=True)]

    slopes = [ring(value) for value in linear.values()]
    graph, first = list(slopes), [part(rate, 1) for rate in full]
    for degree in range(2, order + 1):
        slots = [(i, ring(m)) for i in range(len(ys)) for m in sp.itermonomials(center, degree, degree)]
        trials = [[h + m * int(i == j) for j, h in enumerate(slopes)] for i, m in slots]
        columns = [residuals(first, trial, degree) for trial in trials] + [residuals(full, graph, degree)]
        rows = [[column[i].coeff(m) for column in columns] for i, m in slots]
        echelon = DomainMatrix(rows, (len(slots), len(columns)), ring.domain).to_sparse().rref()[0].to_list()
        for (i, m), equation in zip(slots, echelon, strict=True):
            graph[i] = graph[i] - m * equation[-1]
    return {name: h.as_expr() for name, h in zip(linear, graph, strict=True)}


def ours(field, center, order):
    clear_cache()
    field = {name: rate for name, rate in field.items() if name != mu}
    cm = spl.center_manifold(field, list(field), order, parameters=[mu] * (mu in center), over=center)
    return cm.graph, cm.reduced


def float_system(n=100, order=5):
    rng = np.random.default_rng(0)
    blocks = np.diag([0, 0, 0, *-rng.uniform(0.5, 5, n - 3)])
    blocks[0, 1], blocks[1, 0] = 1, -1
    mixing = np.eye(n) + 0.5 * rng.standard_normal((n, n)) / np.sqrt(n)
    v = sp.symbols(f"v:{n}")
    field = []
    for weights in mixing @ blocks @ np.linalg.inv(mixing):
        products = [rng.normal() * v[i] * v[j] for i, j in rng.integers(n, size=(10, 2))]
        field.append(sp.Add(*(weights * v), *products, sp.sin(v[rng.integers(n)]) ** 2))
    return lambda: spl.center_manifold(field, v, order)


def perceptron(inputs=5, samples=1000, order=4):
    rng = np.random.default_rng(0)
    points = rng.standard_normal((samples, inputs))
    direction = rng.standard_normal(inputs) / np.sqrt(inputs)
    targets = 2 * np.tanh(points @ direction) - 0.5 * np.tanh(points @ (3 * direction + 0.3))
    problem = spl.Problem(
        spl.Network([inputs, 1, 1], activation="tanh", bias=False), spl.Data(points, targets)
    )
    plateau = spl.find_plateau(problem, start=[*direction, 1.0])
    return lambda: plateau.center_manifold(order)


def projection(points=1000):
    """The time a point of a batch, beside one SciPy run forward and one back for each point."""
    field = [y + x * z, -x + y * z, -z + x**2]
    cm = spl.center_manifold(field, [x, y, z], order=7)
    states = cm.lift(np.random.default_rng(0).normal(size=(points, 2)) / 50) + 1e-3
    rates, reduced = sp.lambdify([x, y, z], field), sp.lambdify([x, y], list(cm.reduced.values()))
    options = {"method": "DOP853", "rtol": 1e-12, "atol": 1e-14}

    def script(state, time=20):
        end = solve_ivp(lambda _, s: rates(*s), (0, time), state, **options).y[:2, -1]
        return cm.lift(solve_ivp(lambda _, s: reduced(*s), (time, 0), end, **options).y[:, -1])

    first, later, found = measure(lambda: cm.project(states))
    seconds, expected = once(lambda: [script(state) for state in states[:10]])
    assert np.allclose(found[:10], expected, atol=1e-8)
    ratio = seconds / 10 / (later / points)
    return duration(first / points), duration(later / points), duration(seconds / 10), f"{ratio:.0f}x"


def large(build):
    """Run in a process of its own, for the peak memory."""
    call = build()

    def written():
        clear_cache()
        cm = call()
        return cm.graph, cm.reduced

    first, later, _ = measure(written, least=2)
    return (
        duration(first),
        duration(later),
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB",
    )


def main():
    spl.center_manifold  # noqa: B018  (imports are not timed, for either side)
    header("System", "Order", "First call", "Later calls", "Plain script", "Ratio", "Tuned script", "Ratio")
    point = {x: 2, y: 3, mu: 5, sigma: 10, beta: sp.Rational(8, 3)}
    for name, field, center, order, linear in SYSTEMS:
        first, later, (graph, _) = measure(functools.partial(ours, field, center, order))
        cells = []
        for script in (undetermined_coefficients, in_sparse_rings):
            seconds, expected = once(functools.partial(script, field, center, order, linear))
            assert all((graph[k] - expected[k]).subs(point) == 0 for k in expected), name
            cells += [duration(seconds), f"{seconds / later:.0f}x"]
        row(name, order, duration(first), duration(later), *cells)

    header("Projection, a point", "First call", "Later calls", "SciPy script", "Ratio")
    row("A batch of 1,000", *projection())

    header("Floats", "First call", "Later calls", "Peak memory of the process")
    for name, build in (
        ("100 variables, dense linear part, 3 center directions, order 5", float_system),
        ("Perceptron, 5 inputs, 1,000 samples, order 4", perceptron),
    ):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            row(name, *pool.submit(large, build).result())


if __name__ == "__main__":
    main()
