"""Systems with a known manifold, and an invariance check that shares nothing with the engine."""

import numpy as np
import sympy as sp

R = sp.Rational
ROTATION = [[R(3, 5), R(-4, 5)], [R(4, 5), R(3, 5)]]  # by an angle that is irrational in turns
CENTERS = {
    False: [[[0]], [[0, 1], [0, 0]], [[0, -2], [1, 0]], [[0, 0], [0, 0]], [[0, 1, 0], [0, 0, 1], [0, 0, 0]]],
    True: [[[1]], [[-1]], [[1, 1], [0, 1]], [[0, -1], [1, -1]], ROTATION, [[-1, 1], [0, -1]]],
}
HYPERBOLIC = {
    False: [[[-1]], [[-2, 1], [0, -2]], [[-1, 3], [-3, -1]], [[1, 1], [1, 0]], [[0, 2], [1, 0]], [[3]]],
    True: [[[R(1, 2)]], [[0]], [[R(-1, 2), 1], [0, R(-1, 2)]], [[2, 1], [1, 1]], [[0, -3], [1, 0]]],
}


def truncate(expression, symbols, order):
    terms = sp.Poly(expression, *symbols).terms()
    return sp.Add(*(c * sp.prod(map(pow, symbols, k)) for k, c in terms if sum(k) <= order))


def largest(expression, symbols):
    return max(abs(c) for c in sp.Poly(expression, *symbols).coeffs())


def hidden_manifold(seed, discrete):
    """A system in mixed and shifted variables, its equilibrium, and functions that vanish on its manifold."""
    rng = np.random.default_rng(seed)
    slow, fast = (
        sp.Matrix(kind[discrete][rng.integers(len(kind[discrete]))]) for kind in (CENTERS, HYPERBOLIC)
    )
    c, n = slow.rows, slow.rows + fast.rows
    old, new = sp.Matrix(sp.symbols(f"p:{n}")), sp.symbols(f"x:{n}")
    x, y = old[:c, :], old[c:, :]

    def quadratics(count, symbols):
        pick = lambda: symbols[int(rng.integers(len(symbols)))]  # noqa: E731
        return sp.Matrix(
            [sum(int(rng.integers(1, 4)) * pick() * pick() for _ in range(2)) for _ in range(count)]
        )

    h, f = quadratics(n - c, x), slow * x + quadratics(c, old)
    carried = h.xreplace(dict(zip(x, f, strict=True))) if discrete else h.jacobian(x) * f
    g = carried + (fast + x[0] * sp.eye(n - c)) * (y - h)
    mixing = sp.zeros(n)
    while mixing.det() == 0:
        mixing = sp.Matrix(rng.integers(-3, 4, (n, n)))
    point = sp.Matrix(rng.integers(-2, 3, n)) / 2
    change = dict(zip(old, mixing.inv() * (sp.Matrix(new) - point), strict=True))
    field = mixing * sp.Matrix([*f, *g]).xreplace(change) + point * int(discrete)
    return list(field), new, list(point), list((y - h).xreplace(change))


def on_manifold(expression, cm):
    """The Taylor polynomial, to the order of `cm`, of a polynomial restricted to the manifold."""
    coordinates = [*cm.over, *cm.parameters]
    ring = sp.ring(coordinates, sp.QQ)[0]
    shift = {x: x + cm.at[x] for x in coordinates}
    values = {
        x: ring(e.xreplace(shift).expand()) for x, e in ({x: x for x in coordinates} | cm.graph).items()
    }

    def walk(e):
        if e.is_Atom:
            return values[e] if e.is_Symbol else ring(e)
        parts = [walk(e.base)] * int(e.exp) if e.is_Pow else [walk(a) for a in e.args]
        total = parts[0]
        for part in parts[1:]:
            total = total + part if e.is_Add else total * part
            total = ring({k: c for k, c in total.items() if sum(k) <= cm.order})
        return total

    return walk(expression).as_expr()


def defect_slope(cm, field, constants=None):
    """The power with which the true field's departure from `graph` and `reduced` falls, at 120 digits."""
    coordinates = [*cm.over, *cm.parameters]
    rates = dict(zip(cm.variables, field, strict=True))
    sizes = []
    for step in (R(1, 10**6), R(1, 10**7)):

        def value(expression, point):
            expression = sp.sympify(expression)
            roots = {root: root.evalf(130) for root in expression.atoms(sp.CRootOf)}  # they hold an x
            return expression.xreplace(roots).xreplace(constants or {}).xreplace(point).evalf(120)

        point = {x: value(cm.at[x] + step * R(7 + 3 * i, 11), {}) for i, x in enumerate(coordinates)}
        state = point | {y: value(h, point) for y, h in cm.graph.items()}
        image = {x: value(rate, state) for x, rate in rates.items()}
        errors = [image[x] - value(cm.reduced[x], point) for x in cm.over]
        for y, h in cm.graph.items():
            if cm.discrete:
                errors.append(image[y] - value(h, point | {x: image[x] for x in cm.over}))
            else:
                errors.append(image[y] - sum(value(h.diff(x), point) * image[x] for x in cm.over))
        sizes.append(max(map(abs, errors)))
    return float(sp.log(sizes[0] / sizes[1], 10)) if sizes[1] > 1e-100 else np.inf
