"""Invariant manifolds, normal forms and bifurcations. A large order has about ten times the terms."""

import numpy as np

import symplateau as spl
from calls import Job, Peer, with_limit, with_peer
from calls.problems import POINTS, forget, regression

ORDERS = "orders", (3, 6, 19)


def system(growth):
    """Two modes that turn, and grow at this rate, and one that decays."""
    import sympy as sp

    x, y, z = sp.symbols("x y z")
    return {x: growth * x - y + x * z, y: x + growth * y - y * z / 2 + x**2, z: -2 * z + x * y + y**2 / 3}


def beside_script(name, modes, growth):
    @with_peer(name, "The tuned SymPy script of manifold.py", *ORDERS)
    def prepare(order):
        field = system(growth)
        x, y, z = field

        def value(graph):
            return float(graph[z].xreplace({x: 0.5, y: 0.7}))

        def peer(_):
            from manifold import in_sparse_rings

            return Peer(lambda: value(in_sparse_rings(field, [x, y], order, {z: 0})))

        return Job(
            lambda: value(spl.invariant_manifold(field, list(field), modes, order).graph), peer, forget
        )


beside_script("center_manifold, exact", "center", 0)
beside_script("invariant_manifold, unstable", "unstable", 1)


def chain(variables, mu=0):
    """A Hopf point in floats, which drives a chain of decaying variables."""
    import sympy as sp

    x = sp.symbols(f"x:{variables}")
    fast = [-(1 + k / 7) * x[k] + 0.3 * x[k - 1] + x[0] * sp.sin(x[k - 2]) for k in range(2, variables)]
    return [x[1] + mu * x[0] + x[0] * x[-1], -x[0] + x[1] * x[2], *fast], x


def jacobian(field, x):
    """SymPy's Jacobian, without differentiating a rate by the variables that it lacks."""
    rows = [{v: rate.diff(v) for v in rate.free_symbols & set(x)} for rate in field]
    return [[row.get(v, 0) for v in x] for row in rows]


@with_limit(
    "center_manifold, floats, order 5", "one value of the field, and a Schur form", "variables", (3, 10, 100)
)
def in_floats(variables):
    field, x = chain(variables)

    def limit(_):
        import sympy as sp
        from scipy.linalg import schur

        A = sp.lambdify(x, jacobian(field, x), "math")(*np.zeros(variables))
        return Peer(lambda: (forget(), sp.Tuple(*field).xreplace(dict.fromkeys(x, sp.S.Zero)), schur(A)))

    return Job(lambda: spl.center_manifold(field, x, order=5).graph, limit, forget)


@with_peer("normal_form", "Poincaré's method in SymPy's sparse rings", "orders", (3, 5, 15))
def normal_form(order):
    import sympy as sp
    from sympy.polys.ring_series import rs_mul

    x, y = sp.symbols("x y")
    field = [-y + x**2 - x * y / 2, x + y**2 / 3 + x * y]

    def ours():
        form = spl.center_manifold(field, [x, y], order).normal_form(scale=x)
        terms = form.coefficients(form.coordinates[0])
        return [complex(terms[k + 1, k]) for k in range((order + 1) // 2)]

    def script():
        """With w = (x + iy)/2 = s + ..., and s' = g. The powers of t count the degree."""
        forget()
        ring, t, s, r = sp.ring("t s r", sp.QQ_I)
        i, quadratic = (
            sp.QQ_I(0, 1),
            sp.Poly((field[0] + y + sp.I * (field[1] - x)) / 2, x, y, domain=sp.QQ_I),
        )

        def conjugate(p):
            return ring({(n, k, j): sp.QQ_I(c.x, -c.y) for (n, j, k), c in p.items()})

        w, g = t * s, t * s * i
        for n in range(2, order + 1):
            X, Y = w + conjugate(w), (conjugate(w) - w) * i
            rate = sum(rs_mul(*[X] * j, *[Y] * k, t, n + 1) * c for (j, k), c in quadratic.rep.terms())
            carried = rs_mul(w.diff(s), g, t, n + 2) + rs_mul(w.diff(r), conjugate(g), t, n + 2)
            for (power, j, k), c in (t * rate - carried).items():
                if power == n + 1 and j == k + 1:
                    g += ring({(n, j, k): c})
                elif power == n + 1:
                    w += ring({(n, j, k): c / (i * (j - k - 1))})
        return [complex(sp.QQ_I.to_sympy(g[2 * k + 1, k + 1, k])) for k in range((order + 1) // 2)]

    return Job(ours, lambda _: Peer(script), forget)


@with_peer("bifurcation, Hopf", "SciPy's `root`, and Kuznetsov's formula in SymPy", "variables", (3, 6, 60))
def bifurcation(variables):
    import sympy as sp

    mu = sp.Symbol("mu")
    field, x = chain(variables, mu**2 - 0.49)
    guess = [0.001] * variables + [0.705]

    def ours():
        found = spl.bifurcation(field, x, [mu], guess, kind="hopf")
        return [float(found.at[mu]), float(found.coefficients["l1"])]

    def script():
        from scipy.optimize import root

        forget()
        both = sp.lambdify([*x, mu], [field, jacobian(field, x)], "math", cse=True)

        def defining(point):
            rates, A = both(*point)
            return [*rates, np.linalg.eigvals(A).real.max()]

        point = root(defining, guess, tol=1e-12).x
        A, at = np.array(both(*point)[1], float), dict(zip([*x, mu], map(sp.Float, point), strict=True))

        def multilinear(order):
            terms = [(row, (), rate) for row, rate in enumerate(field)]
            for _ in range(order):
                terms = [
                    (r, (*ks, x.index(v)), e.diff(v)) for r, ks, e in terms for v in e.free_symbols - {mu}
                ]
            rows, indices, values = zip(*[(r, ks, float(e.xreplace(at))) for r, ks, e in terms], strict=True)
            sums = np.eye(variables)[:, rows] * values
            return lambda *vectors: (
                sums @ np.prod(np.take_along_axis(np.array(vectors), np.array(indices).T, 1), 0)
            )

        (values, right), B, C = np.linalg.eig(A), multilinear(2), multilinear(3)
        k = values.imag.argmax()
        omega, q, p = values[k].imag, right[:, k], np.linalg.inv(right)[k]
        mean = np.linalg.solve(A, B(q, q.conj()))
        harmonic = np.linalg.solve(2j * omega * np.eye(variables) - A, B(q, q))
        return [
            point[-1],
            (p @ (C(q, q, q.conj()) - 2 * B(q, mean) + B(q.conj(), harmonic))).real / (2 * omega),
        ]

    return Job(ours, lambda _: Peer(script, 1e-8), forget)


def reduction(order=7):
    field = system(0)
    return field, spl.center_manifold(field, list(field), order)


@with_peer("lift", "SymPy's `lambdify` of Horner's form", *POINTS)
def lift(points):
    import sympy as sp

    (field, manifold), offsets = reduction(), regression(points, 2)[0] / 50
    x, y, z = field

    def peer(_):
        graph = sp.lambdify([x, y], sp.horner(manifold.graph[z].evalf()), "numpy", cse=True)
        return Peer(lambda: np.column_stack([offsets, graph(*offsets.T)]))

    return Job(lambda: manifold.lift(offsets), peer)


@with_peer("project", "SciPy's DOP853 there and back, on all points at once", "points", (3, 100, 1_000))
def project(points):
    import sympy as sp

    field, manifold = reduction()
    states = manifold.lift(regression(points, 2)[0] / 50) + 1e-3

    def peer(_):
        from scipy.integrate import solve_ivp

        full, reduced = (sp.lambdify(list(f), list(f.values()), cse=True) for f in (field, manifold.reduced))

        def follow(rates, starts, time):
            def rate(_, flat):
                return np.ravel(rates(*flat.reshape(starts.shape)))

            end = solve_ivp(rate, (0, time), starts.ravel(), "DOP853", rtol=1e-10, atol=1e-13).y[:, -1]
            return end.reshape(starts.shape)

        return Peer(lambda: manifold.lift(follow(reduced, follow(full, states.T, 10)[:2], -10).T), 1e-5)

    return Job(lambda: manifold.project(states), peer)


@with_limit("radius", "our own reduction to two more orders", "orders", (3, 5, 15))
def radius(order):
    return Job(
        lambda manifold: manifold.radius(),
        lambda _: Peer(lambda: reduction(order + 2)),
        lambda: reduction(order)[1:],
    )
