"""Regenerate the exact values that symplateau/claims/ compares with, from NumPy and SciPy alone.

Run `python tests/exact_values.py`. Expectations are fine trapezoid rules, which converge geometrically here.
"""

import itertools
import math

import numpy as np
from numpy.polynomial import Polynomial
from scipy import integrate, linalg, optimize


def gaussian_grid(dimension, deviation=1.0, step=0.04):
    line = np.arange(-9, 9 + step / 2, step)
    points = np.array(list(itertools.product(line, repeat=dimension)))
    weights = np.exp(-(points**2).sum(axis=1) / 2)
    return deviation * points, weights / weights.sum()


def tanh_jet(a, order):
    """tanh and its derivatives, each a polynomial in tanh."""
    polynomials = [Polynomial([0, 1])]
    for _ in range(order):
        polynomials.append(polynomials[-1].deriv() * Polynomial([1, 0, -1]))
    return [polynomial(np.tanh(a)) for polynomial in polynomials]


def sgm_jet(a, order):
    value, *derivatives = tanh_jet(a, order)
    return [(1 + value) / 2, *(derivative / 2 for derivative in derivatives)]


def one_unit(jet, x, weights, targets, start):
    """w*, v*, H, P, Q and R of the best single unit."""

    def gradient(theta):
        value, slope = jet(x @ theta[:-1], 1)
        residual = weights * (theta[-1] * value - targets)
        return [*(theta[-1] * residual * slope @ x), residual @ value]

    *w, v = optimize.root(gradient, start, tol=1e-14).x
    value, slope, second = jet(x @ w, 2)
    H = x.T * (weights * (v * value - targets) * v * second) @ x
    Q = x.T * (weights * (v * slope) ** 2) @ x
    return {"w": w, "v": v, "H": H, "P": weights * v * value * slope @ x, "Q": Q, "R": weights @ value**2}


class Truncated:
    """A polynomial in two variables to a total degree of 5: {(i, j): a number, or one for each node}."""

    __array_ufunc__ = None

    def __init__(self, terms):
        self.terms = terms if isinstance(terms, dict) else getattr(terms, "terms", {(0, 0): terms})

    def __add__(self, other):
        mine, theirs = self.terms, Truncated(other).terms
        return Truncated({key: mine.get(key, 0) + theirs.get(key, 0) for key in {*mine, *theirs}})

    def __mul__(self, other):
        terms = {}
        for ((i, j), a), ((k, m), b) in itertools.product(self.terms.items(), Truncated(other).terms.items()):
            if i + j + k + m <= 5:
                terms[i + k, j + m] = terms.get((i + k, j + m), 0) + a * b
        return Truncated(terms)

    def __sub__(self, other):
        return self + other * -1

    __radd__, __rmul__ = __add__, __mul__

    def __getitem__(self, key):
        return self.terms.get(key, 0.0)

    def through(self, derivatives):
        """f(self), from f and its derivatives at the constant term."""
        step, total = self - self[0, 0], Truncated(0.0)
        for k in range(5, -1, -1):
            total = total * step + derivatives[k] / math.factorial(k)
        return total

    def mean(self, weights):
        return Truncated({key: np.sum(weights * value) for key, value in self.terms.items()})

    def diff(self, axis):
        lowered = {(i - (axis == 0), j - axis): (i, j)[axis] * a for (i, j), a in self.terms.items()}
        return Truncated({key: a for key, a in lowered.items() if min(key) >= 0})


def center_manifold(x, weights, targets, w, v):
    """(w - w*, v - v*) and (u', z') in powers of (u, c), at the end λ = 1 of a tanh unit with one input."""

    def rates(a, b, u, c):  # the gradient flow in chart (3.5)
        v1, v2 = (b + c) * 0.5 + v, (b - c) * 0.5
        inverse = (v1 * v1 + v2 * v2).through(
            [math.factorial(k) * (-1) ** k / v ** (2 * k + 2) for k in range(6)]
        )
        d1, d2 = (v1 * a + v2 * u) * inverse * v, (v2 * a - v1 * u) * inverse * v
        jet = tanh_jet(w * x, 6)
        (f1, s1), (f2, s2) = ([((d + w) * x).through(jet[k:]) for k in (0, 1)] for d in (d1, d2))
        descent = (v1 * f1 + v2 * f2 - targets) * -1
        dw1, dw2, dv1, dv2 = ((descent * term).mean(weights) for term in (v1 * s1 * x, v2 * s2 * x, f1, f2))
        da, du = dv1 * d1 + v1 * dw1 + dv2 * d2 + v2 * dw2, dv2 * d1 + v2 * dw1 - dv1 * d2 - v1 * dw2
        return [da * (1 / v), dv1 + dv2], [du * (1 / v), dv1 - dv2]

    first, second, zero = Truncated({(1, 0): 1.0}), Truncated({(0, 1): 1.0}), Truncated(0.0)
    inverse = np.linalg.inv([[rate[1, 0], rate[0, 1]] for rate in rates(first, second, zero, zero)[0]])
    graph = [zero, zero]
    for _ in range(5):  # each round settles one more degree of the invariance equation
        fast, slow = rates(*graph, first, second)
        defect = [
            rate - h.diff(0) * slow[0] - h.diff(1) * slow[1] for rate, h in zip(fast, graph, strict=True)
        ]
        graph = [h - defect[0] * row[0] - defect[1] * row[1] for h, row in zip(graph, inverse, strict=True)]
    return graph, slow


def examples():
    x, weights = gaussian_grid(1, deviation=2.0, step=0.01)
    line = x[:, 0]
    targets = 2 * np.tanh(line) - np.tanh(4 * line)
    first = one_unit(tanh_jet, x, weights, targets, [0.5, 1.1])
    yield from ((f"Example 1, {name}", value) for name, value in first.items())
    graph, slow = center_manifold(line, weights, targets, first["w"][0], first["v"])
    for name, series in zip(("w - w*", "v - v*", "u'", "z'"), [*graph, *slow], strict=True):
        terms = [(2, 0), (1, 1), (3, 0), (2, 1), (1, 2)]
        yield f"Example 1, {name}: u², uc, u³, u²c, uc²", [series[key] for key in terms]
    yield (
        "Realizable teacher, κ",
        -center_manifold(line, weights, 1.2 * np.tanh(line / 2), 0.5, 1.2)[1][0][3, 2],
    )

    x, weights = gaussian_grid(2)
    for label, jet in (("Example 2", sgm_jet), ("Example 2 with tanh", tanh_jet)):
        targets = 0.75 * jet(x @ [2.5, -2.5], 0)[0] + jet(x @ [2.5, 2.5], 0)[0] + 0.5
        second = one_unit(jet, x, weights, targets, [0.4, 0.1, 2.7] if jet is sgm_jet else [1.5, 0.2, 1.5])
        yield from ((f"{label}, {name}", second[name]) for name in "wvH")
        yield f"{label}, eigenvalues of H", np.linalg.eigvalsh(second["H"])


def jacobian(function, point, step=1e-5):
    return np.array(
        [(function(point + h) - function(point - h)) / (2 * step) for h in step * np.eye(len(point))]
    ).T


def predictions():
    """Example 1: the time until the units are 0.1 apart, and the drift of online learning."""
    x, weights = gaussian_grid(1, deviation=2.0, step=0.01)
    targets = 2 * np.tanh(x[:, 0]) - np.tanh(4 * x[:, 0])
    (w,), v, (H,), P, (Q,), R = one_unit(tanh_jet, x, weights, targets, [0.5, 1.1]).values()

    def descent(_, theta):
        units = np.tanh(x * theta[:2])
        residual = weights * (units @ theta[2:] - targets)
        return -np.r_[residual @ (x * (1 - units**2)) * theta[2:], residual @ units]

    def apart(_, theta):
        return abs(theta[0] - theta[1]) - 0.1

    apart.terminal = True
    for lam, d in ((2, 1e-4), (1.3, 1e-4), (1.01, 1e-2)):
        start = [w + (1 - lam) * d, w - lam * d, lam * v, (1 - lam) * v]
        path = integrate.solve_ivp(descent, (0, 1e4), start, "LSODA", events=apart, rtol=1e-11, atol=1e-14)
        yield f"Example 1, time to escape from λ = {lam}", path.t_events[0]

    # The mean of (3.7) and (3.8) over the stationary fluctuations of (w, v), and the chart's Itô term.
    x, (H, P, Q), rate = x[:, 0], (H[0], P[0], Q[0]), 0.05
    value, slope = tanh_jet(w * x, 1)
    noise = (v * value - targets) * np.array([v * slope * x, 2 * value])
    second_moment = noise * weights @ noise.T
    (aa, ab), _ = linalg.solve_continuous_lyapunov([[Q + H, P], [2 * P, 2 * R]], rate * second_moment)
    C1 = (-P * aa - (R + H / 2) * ab + rate * second_moment[0, 1] / 2) / v
    yield "Example 1, drift C1 and C2", [C1, (-(Q + H / 2) * aa - P * ab) / v]


def saad_solla(state, K, eta):
    """The rates of R and of Q's upper triangle in flow time, and the loss, by their printed integrals."""
    R, upper, Q = state[: K * K].reshape(K, K), np.triu_indices(K), np.zeros((K, K))
    Q[upper] = Q.T[upper] = state[K * K :]
    C, signs = np.block([[Q, R], [R.T, np.eye(K)]]), np.repeat([-1, 1], K)
    wide = 1 + np.diag(C)

    def triple(i):  # Σ_u sign_u E[g'(i) j g(u)], for every j
        terms = (C * wide[i] - np.outer(C[i], C[i])) / wide[i] / np.sqrt(wide[i] * wide - C[i] ** 2)
        return 2 / np.pi * terms @ signs

    def quadruple(i, k):  # Σ_uv sign_u sign_v E[g'(i) g'(k) g(u) g(v)]
        pair = np.eye(2) + C[np.ix_([i, k], [i, k])]
        rest = C - C[:, [i, k]] @ np.linalg.solve(pair, C[[i, k]])
        angles = np.arcsin(rest / np.sqrt(np.outer(1 + np.diag(rest), 1 + np.diag(rest))))
        return 4 / np.pi**2 / np.sqrt(np.linalg.det(pair)) * signs @ angles @ signs

    pulls = np.array([triple(i) for i in range(K)])
    dQ = [pulls[i, k] + pulls[k, i] + eta * quadruple(i, k) for i, k in zip(*upper, strict=True)]
    return np.r_[pulls[:, K:].ravel(), dQ], signs @ np.arcsin(
        C / np.sqrt(np.outer(wide, wide))
    ) @ signs / np.pi


def growth(state, K, eta):
    return np.linalg.eigvals(jacobian(lambda point: saad_solla(point, K, eta)[0], state)).real.max()


def relu_loss_and_gradient(weights):
    """Of six ReLUs with these weights that learn six orthonormal ones."""
    rows, signs = np.vstack([weights.reshape(6, 6), np.eye(6)]), np.repeat([1, -1], 6)
    sizes = np.linalg.norm(rows, axis=1)
    cosines = rows @ rows.T / np.outer(sizes, sizes)
    np.fill_diagonal(cosines, 1)
    angles = np.arccos(cosines)
    products = np.outer(sizes, sizes) * (np.sin(angles) + (np.pi - angles) * cosines)
    slopes = (np.sin(angles) @ (signs * sizes) / sizes)[:, None] * rows + (np.pi - angles) * signs @ rows
    return signs @ products @ signs / (4 * np.pi), slopes[:6].ravel() / (2 * np.pi)


def teachers():
    spread = [0, 0, 0, 0, 1, 2, 1]
    for eta in (0.5, 1.5):

        def rates(y, eta=eta):
            return saad_solla(y[spread], 2, eta)[0][[0, 4, 5]]

        # Learning from two orthogonal units, with the symmetry kept exactly.
        settled = integrate.solve_ivp(lambda _, y, rates=rates: rates(y), (0, 200), [0, 0.5, 0]).y[:, -1]
        found = optimize.root(rates, settled, tol=1e-14)
        state = found.x[spread]
        yield (
            f"Plateau at η = {eta}: R, Q11, Q12, loss, rate",
            [*found.x, saad_solla(state, 2, eta)[1], growth(state, 2, eta)],
        )
    for K in (2, 3):
        perfect = np.r_[np.eye(K).ravel(), np.eye(K)[np.triu_indices(K)]]
        yield (
            f"Critical rate of {K} units",
            optimize.brentq(lambda eta, K=K, at=perfect: growth(at, K, eta), 0.1, 5),
        )

    start = np.eye(6)
    start[0], start[1:, 0] = [-0.6, *[0.2] * 5], 0.3
    weights = optimize.root(lambda w: relu_loss_and_gradient(w)[1], start.ravel(), tol=1e-14).x
    least = np.linalg.eigvalsh(jacobian(lambda w: relu_loss_and_gradient(w)[1], weights))[0]
    yield "Safran and Shamir's minimum: loss, least curvature", [relu_loss_and_gradient(weights)[0], least]


def values():
    return {name: np.ravel(value) for name, value in (*examples(), *predictions(), *teachers())}


if __name__ == "__main__":
    for name, numbers in values().items():
        print(f"{name}: {', '.join(f'{number:.11g}' for number in numbers)}")
