"""Products for the highest eigenpairs of a Hessian, beside SciPy's `eigsh`. These are counts, not timings.

Each cell has ours by default, ours with `confirm=False`, and those of `eigsh`, at the same `tolerance`.
A star marks a result whose eigenvalues differ from the confirmed ones.
"""

import numpy as np
from scipy.sparse.linalg import eigsh
from sklearn.datasets import load_digits
from timing import header, row

import symplateau as spl

SETTINGS = [(1, 1e-4), (1, 1e-10), (5, 1e-4), (5, 1e-10)]


def operators():
    inputs, labels = load_digits(return_X_y=True)
    inputs, labels = inputs[:500] / 16, labels[:500]
    relu = spl.Problem(spl.Network([64, 100, 10], "relu"), spl.Data(inputs, labels), "softmax_cross_entropy")
    theta = spl.minimize(relu, relu.network.initialize(0), "gd", learning_rate=0.1, steps=100).x
    yield "64-100-10 ReLU, trained", relu.gauss_newton_operator(theta)
    tanh = spl.Problem(spl.Network([64, 30, 20, 1]), spl.Data(inputs, labels / 5))
    start = tanh.network.initialize(0)
    theta = spl.minimize(tanh, start, "gd", learning_rate=0.02, steps=100).x
    yield "64-30-20-1, trained", tanh.hessian_operator(theta)
    yield "64-30-20-1, at its start", tanh.hessian_operator(start)
    linear = spl.Problem(spl.Network([64, 10]), spl.Data(inputs, np.eye(10)[labels]))
    yield "64-10, linear", linear.hessian_operator(np.zeros(linear.size))


def cell(operator, k, tolerance):
    sure, quick = (
        spl.extreme_eigenpairs(operator, k, which="highest", tolerance=tolerance, confirm=confirm)
        for confirm in (True, False)
    )
    operator.products, start = 0, np.random.default_rng(0).normal(size=operator.size)
    theirs = eigsh(operator, k, which="LA", tol=tolerance, v0=start)[0][::-1]
    counts = [(sure.products, sure.highest), (quick.products, quick.highest), (operator.products, theirs)]
    allowed = 2 * tolerance * sure.norm
    return " / ".join(f"{n}{'*' * bool(np.abs(found - sure.highest).max() > allowed)}" for n, found in counts)


def main():
    header("Hessian", *(f"k = {k}, {tolerance:.0e}" for k, tolerance in SETTINGS))
    for name, operator in operators():
        row(name, *(cell(operator, *setting) for setting in SETTINGS))


if __name__ == "__main__":
    main()
