"""One check for every generated kernel, each by a route that does not use the kernel's formula."""

import functools
import inspect

import mpmath
import numpy as np
from numpy.testing import assert_allclose
from pair_checks import check_pair

from symplateau import Data, Network, Problem, find_plateau, kernels
from symplateau.claims import cases, copies, curvature, expansions, formulas, predictions, probes
from symplateau.symbolic import derivations

ACTIVATIONS = {
    "tanh": mpmath.tanh,
    "logistic": lambda a: 1 / (1 + mpmath.exp(-a)),
    "sgm": lambda a: (1 + mpmath.tanh(a)) / 2,
    "erf": mpmath.erf,
    "softplus": lambda a: mpmath.log(1 + mpmath.exp(a)),
    "gelu": lambda a: a * mpmath.ncdf(a),
    "silu": lambda a: a / (1 + mpmath.exp(-a)),
    "identity": lambda a: a,
    "relu": lambda a: max(a, 0),
}
LOSSES = {
    "squared": lambda y, t: (y - t) ** 2 / 2,
    "binary_cross_entropy": lambda y, t: mpmath.log(1 + mpmath.exp(y)) - t * y,
    "poisson": lambda y, t: mpmath.exp(y) - t * y,
}
POINTS = (-1000.0, -20.0, -3.1, -0.7, -1e-9, 1e-5, 0.4, 2.2, 20.0, 1000.0)


@functools.cache
def definitions():
    """What each kernel is printed from."""
    return {
        kernel.name: kernel for name in derivations.names() for kernel in derivations.derive(name).kernels
    }


@functools.cache
def derivatives(function, point, *rest):
    """Orders 0 to 3, by finite differences with digits enough for the tails."""
    with mpmath.workdps(260):
        values = mpmath.diffs(lambda a: function(a, *rest), mpmath.mpf(point), 3)
        return [float(value) if abs(value) > 1e-240 else 0.0 for value in values]


def check_jet(name, kernel=None):
    base, _, order = name.partition("_jet")
    function, rest = (ACTIVATIONS[base], ()) if base in ACTIVATIONS else (LOSSES[base], (0.25,))
    points = POINTS[:-1] if base == "poisson" else POINTS  # exp(1000) is no float
    values = np.atleast_2d((kernel or getattr(kernels, name))(np.array(points), *rest))
    expected = np.array([derivatives(function, point, *rest) for point in points]).T
    assert_allclose(values, expected[: int(order or 0) + 1], rtol=1e-12, atol=1e-240)


def check_softmax():
    y, t = np.array([[0.3, -1.0, 2.0], [1000.0, 999.0, -1000.0]]), np.array([0.2, 0.5, 0.3])
    for logits, value, slope, diagonal, factor in zip(
        y, *kernels.softmax_cross_entropy_jet2(y, t), strict=True
    ):

        def loss(y):
            return np.logaddexp.reduce(y) - t @ y

        def gradient(y):
            return probes.differences(loss, y, np.ones(3), 1e-2)

        assert_allclose(value, loss(logits))
        assert_allclose(slope, gradient(logits), atol=1e-8)
        hessian = probes.differences(gradient, logits, np.ones(3), 1e-2)
        assert_allclose(np.diag(diagonal) - np.outer(factor, factor), hessian, atol=1e-7)
        assert factor.min() >= 0


def check_moment(name):
    """Against the sum over samples written out, with φ = sin and the derivatives of ℓ given."""
    rng = np.random.default_rng(0)
    x, (weights, l1, l2), w, v = rng.normal(size=(5, 2)), rng.normal(size=(3, 5)), rng.normal(size=2), -1.3

    def output(order, w):
        """The derivative of that order of v sin(w·x) in w, by differences."""
        return (
            v * np.sin(x @ w)
            if not order
            else probes.differences(lambda w: output(order - 1, w), w, np.ones(2), 1e-2)
        )

    by_v = np.sin(x @ w)
    terms = {
        "H": ("s,sij->ij", l1, output(2, w)),
        "P": ("s,si->i", l2 * by_v, output(1, w)),
        "Q": ("s,si,sj->ij", l2, output(1, w), output(1, w)),
        "R": ("s,s", l2, by_v**2),
        "S": ("s,sij->ij", l2 * by_v, output(2, w)),
        "K": ("s,si,sjk->ijk", l2, output(1, w), output(2, w)),
        "N": ("s,sij,skl->ijkl", l2, output(2, w), output(2, w)),
        "M": ("s,si->i", l1 / v, output(1, w)),
    }
    axes, scalars, *tensors = terms.get(name[-1]) or ("s,sijk->ijk", l1, output(3, w))
    known = {"weights": weights, "x": x, "v_star": v, "l1": l1, "l2": l2}
    known |= {f"phi{k}": np.sin(x @ w + k * np.pi / 2) for k in range(4)}
    kernel = getattr(kernels, name)
    arguments = inspect.signature(kernel).parameters
    assert_allclose(
        kernel(*map(known.get, arguments)), np.einsum(axes, weights * scalars, *tensors), atol=1e-6
    )


def check_first_integral():
    assert_allclose(kernels.first_integral([[3, 4], [1, 0]], 2), [21, -3])


def check_scales():
    assert_allclose(kernels.preconditioner_scales(POINTS), kernels.logistic(POINTS))


def check_rayleigh():

    rng = np.random.default_rng(0)
    a, e, hessian = (
        np.array([-1000.0, -1.0, 0.5, 1000.0]),
        rng.normal(size=4),
        np.cov(rng.normal(size=(4, 9))),
    )

    def quotient(a):
        scaled = kernels.logistic(a) * e
        return scaled @ hessian @ scaled / (e @ e)

    derived = kernels.rayleigh_gradient(a, e, hessian @ (kernels.logistic(a) * e))
    assert_allclose(derived, probes.differences(quotient, a, np.ones(4)), atol=1e-9)


@functools.cache
def realizable_with_two_inputs():
    network, theta = Network([2, 1, 1], bias=False), [0.7, -0.4, -1.2]
    inputs = np.random.default_rng(0).normal(size=(40, 2))
    return find_plateau(Problem(network, Data(inputs, network.predict(theta, inputs))), theta)


def stands(check, *plateaus):
    def run():
        evidence = check(*(plateau() for plateau in plateaus))
        assert evidence.status != "fails", evidence

    return run


def _table():
    plateau = cases.few_samples
    by_prefix = {
        ("softmax",): [check_softmax],
        ("center_", "wei_", "proposition1_", "theorem1_"): [stands(formulas.charts, plateau)],
        ("linearization",): [stands(formulas.linearized, plateau)],
        ("expansion_",): [stands(expansions.u_expansion, plateau), stands(expansions.z_expansion, plateau)],
        ("h_",): [stands(expansions.invariance, plateau)],
        ("leading_",): [stands(expansions.leading, plateau)],
        ("reduced_",): [stands(expansions.cubic, plateau)],
        ("first_integral",): [check_first_integral, stands(expansions.first_integral, plateau)],
        ("realizable_",): [stands(expansions.fifth_order, realizable_with_two_inputs)],
        ("drift_",): [stands(predictions.drift_values)],
        ("parting_", "copy_"): [stands(copies.parting_moves)],
        ("r_",): [stands(curvature.lemma_7)],
        ("sum_curvatures",): [stands(curvature.lemma_6)],
        ("preconditioner_scales",): [check_scales],
        ("rayleigh_gradient",): [check_rayleigh],
        ("trace_gradient", "ratio_gradient"): [stands(curvature.objective_gradient)],
    }
    table = {}
    for name in kernels.__all__:
        if name.partition("_jet")[0] in ACTIVATIONS | LOSSES:
            table[name] = [functools.partial(check_jet, name)]
        elif name.startswith("pair_"):
            table[name] = [functools.partial(check_pair, name)]
        elif name.startswith("moment_"):
            table[name] = [functools.partial(check_moment, name)]
        else:
            (table[name],) = (checks for prefixes, checks in by_prefix.items() if name.startswith(prefixes))
    return table


CHECKS = _table()


def check(name):
    for run in CHECKS[name]:
        run()
