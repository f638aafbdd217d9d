"""Derivations, the generation of kernels, and the generated code."""

import numpy as np

import symplateau as spl
from calls import Job, Peer, with_limit, with_peer
from calls.problems import POINTS, forget, regression


@with_limit(
    "derive, expansions", "one sample's flow in one input, in SymPy's sparse rings", "orders", (2, 3, 5)
)
def derive(order):
    def expand():
        import sympy as sp
        from sympy.polys.ring_series import rs_mul, rs_series_inversion

        forget()
        ring, t, a, b, u, c, x, *jets = sp.ring(f"t a b u c x phi:{order + 2} ell:{order + 2}", sp.QQ)
        phi, ell = jets[: order + 2], jets[order + 2 :]

        def times(p, q):
            return rs_mul(p, q, t, order + 1)

        def taylor(derivatives, offset):
            total = ring.zero
            for k in reversed(range(order + 1)):
                total = derivatives[k] + times(total, offset) / (k + 1)
            return total

        # Chart (3.5) about ξ_1, in units in which v* = 1. The powers of t count the degree.
        v1, v2 = 1 + t * (b + c) / 2, t * (b - c) / 2
        scale = rs_series_inversion(v1**2 + v2**2, t, order + 1)
        w1, w2 = times(scale, t * (v1 * a + v2 * u)), times(scale, t * (v2 * a - v1 * u))
        (h1, slope1), (h2, slope2) = ((taylor(phi, w * x), taylor(phi[1:], w * x)) for w in (w1, w2))
        error = taylor(ell[1:], times(v1, h1) + times(v2, h2) - phi[0])
        u_rate = times(times(v1, v2), slope2 - slope1) * x + times(w2, h1) - times(w1, h2)
        return times(error, u_rate).as_expr(), times(error, h2 - h1).as_expr()

    return Job(lambda: dict(spl.derive("expansions", order=order)), lambda _: Peer(expand), forget)


def activation(terms):
    import sympy as sp

    a = sp.Symbol("a")
    return a, sum(sp.tanh(a - k) / (k + 1) for k in range(terms))


def derivatives(function, a, count):
    jet = [function]
    for _ in range(count):
        jet.append(jet[-1].diff(a))
    return jet


def generation(target):
    @with_peer(
        f"generate_kernels, {target}", "SymPy's `lambdify` with `cse`, of the jet alone", "terms", (1, 3, 10)
    )
    def prepare(terms):
        (a, function), points = activation(terms), np.linspace(-3, 3, 100)
        library = __import__(target)
        if target == "jax":
            library.config.update("jax_enable_x64", True)
        points = library.tensor(points) if target == "torch" else points

        def evaluated(jet):
            return np.array(
                [np.asarray(part) for part in (library.jit(jet) if target == "jax" else jet)(points)]
            )

        def script():
            import sympy as sp

            forget()
            jet = sp.lambdify(
                a, tuple(derivatives(function, a, 3)), target.replace("numba", "numpy"), cse=True
            )
            return evaluated(library.njit(jet) if target == "numba" else jet)

        return Job(
            lambda: evaluated(spl.generate_kernels(function, target=target).activation_jet3),
            lambda _: Peer(script),
            forget,
        )


for target in ("numpy", "numba", "jax", "torch"):
    generation(target)


@with_limit("generate_kernels, c", "SymPy's `cse` and `ccode`, of the jet alone", "terms", (1, 3, 10))
def in_c(terms):
    import sympy as sp

    a, function = activation(terms)

    def printed():
        forget()
        steps, results = sp.cse(derivatives(function, a, 3))
        return [sp.ccode(value) for value in [*dict(steps).values(), *results]]

    return Job(lambda: spl.generate_kernels(function, target="c", inputs=3), lambda _: Peer(printed), forget)


@with_peer("kernels.gelu_jet2", "SymPy's `lambdify` with `cse`, for NumPy", *POINTS)
def shipped_jet(points):
    x = 3 * regression(points, 1)[0][:, 0]

    def peer(_):
        import sympy as sp

        a = sp.Symbol("a")
        jet = sp.lambdify(a, derivatives(a * (1 + sp.erf(a / sp.sqrt(2))) / 2, a, 2), "scipy", cse=True)
        return Peer(lambda: jet(x))

    return Job(lambda: spl.kernels.gelu_jet2(x), peer)


def compiled_jet(target):
    @with_peer(f"gelu's jet for {target}", "JAX's autodiff, jitted", *POINTS)
    def prepare(points):
        x, library = 3 * regression(points, 1)[0][:, 0], __import__(target)
        jet = spl.generate_kernels("gelu", target=target).activation_jet2
        if target == "jax":
            library.config.update("jax_enable_x64", True)
            jet = library.jit(jet)

        def peer(_):
            from targets import CASES, by_autodiff, jax

            theirs = jax.jit(by_autodiff(CASES["gelu"][1]))
            return Peer(lambda: [np.asarray(part) for part in theirs(x)])

        return Job(lambda: [np.asarray(part) for part in jet(x)], peer)


for target in ("numba", "jax"):
    compiled_jet(target)


@with_peer("kernels.leading_at_1", "The formula in NumPy, by hand", *POINTS)
def shipped_field(points):
    (u, c), v, H = regression(points, 4), 1.3, np.eye(4) + 0.1

    def by_hand():
        Hu = u @ (H / (2 * v))
        return np.column_stack([c[:, None] * Hu, np.einsum("ij,ij->i", u, Hu)])

    return Job(lambda: np.column_stack(spl.kernels.leading_at_1(u, c, v, H)), lambda _: Peer(by_hand))
