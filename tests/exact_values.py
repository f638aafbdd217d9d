"""Regenerate the exact values that symplateau/claims/ compares with, from NumPy and SciPy alone.

Run `python tests/exact_values.py`. Expectations are fine trapezoid rules, which converge geometrically here.
"""

import itertools
import math

import numpy as np
from numpy.polynomial import Polynomial
from scipy import optimize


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


def values():
    return {name: np.ravel(value) for name, value in examples()}


if __name__ == "__main__":
    for name, numbers in values().items():
        print(f"{name}: {', '.join(f'{number:.11g}' for number in numbers)}")
