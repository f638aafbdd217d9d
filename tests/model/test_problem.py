import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import symplateau as spl
from symplateau.claims.probes import differences

x, y, t = sp.symbols("x y t")
ACTIVATIONS = ["tanh", "logistic", "Sgm", "erf", "softplus", "GELU", "SiLU", sp.sin(x) + x / 3]
LOSSES = [
    "squared",
    "binary_cross_entropy",
    "softmax_cross_entropy",
    "poisson",
    sp.Lambda((y, t), (y - t) ** 4),
]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.integers(1, 3), min_size=1, max_size=4),
    st.sampled_from(ACTIVATIONS),
    st.sampled_from(LOSSES),
    st.sampled_from([True, "hidden", False]),
    st.integers(0, 99),
)
def test_derivatives_match_finite_differences(sizes, activation, loss, bias, seed):
    rng, network = np.random.default_rng(seed), spl.Network([*sizes, 2], activation, bias)
    data = spl.Data(rng.normal(size=(7, sizes[0])), rng.dirichlet([1, 1], 7), rng.uniform(size=7))
    problem = spl.Problem(network, data, loss, scale=1.5, penalty=rng.uniform(size=network.size))
    theta, units = network.initialize(seed), np.ones(network.size)
    assert_allclose(problem.gradient(theta), differences(problem.loss, theta, units), rtol=1e-7, atol=1e-8)
    assert_allclose(problem.hessian(theta), differences(problem.gradient, theta, units), rtol=1e-7, atol=1e-8)


def test_theta_is_each_matrix_row_by_row_with_a_leading_bias():
    hidden = np.tanh([0.1 + 0.2 * 2, 0.3 + 0.4 * 2])
    assert_allclose(
        spl.Network([1, 2, 1]).predict([0.1, 0.2, 0.3, 0.4, 5, 6, 7], [2]), [[5 + hidden @ [6, 7]]]
    )
    assert [spl.Network([3, 4, 2], bias=bias).size for bias in (True, "hidden", False)] == [26, 24, 20]


def test_data_as_users_hold_it_give_the_same_result():
    inputs, targets = np.array([[1, 2], [3, -1], [0, 4]]), np.array([1, 0, 2])
    network = spl.Network([2, 2, 1])
    theta = network.initialize()
    expected = spl.Problem(network, spl.Data(inputs.astype(float), targets.astype(float))).gradient(theta)
    for pair in (
        (inputs, targets),
        (inputs.tolist(), targets.tolist()),
        (inputs.astype(np.float32), targets.astype(np.uint8)[:, None]),
        (pd.DataFrame(inputs, columns=["x y", "lambda"]), pd.Series(targets, index=[7, 8, 9])),
        (pd.DataFrame(inputs).astype("Int64"), pd.DataFrame(targets)),
    ):
        assert (spl.Problem(network, spl.Data(*pair)).gradient(theta.tolist()) == expected).all()


def test_weights_count_samples_and_data_are_copied():
    inputs, network = np.array([1.0, 2.0, 3.0]), spl.Network([1, 1, 1])
    weighted = spl.Problem(network, spl.Data(inputs, [1, 0, 5], weights=[2, 1, 0]))
    inputs[:] = 0
    repeated = spl.Problem(network, spl.Data([1, 1, 2], [1, 1, 0]))
    assert_allclose(weighted.hessian([1, 2, 3, 4]), repeated.hessian([1, 2, 3, 4]))


def test_class_numbers_are_one_hot_rows():
    network = spl.Network([1, 2, 3])
    losses = [
        spl.Problem(network, spl.Data([1, 2], targets), "softmax_cross_entropy").loss(network.initialize())
        for targets in ([2, 0], [[0, 0, 1], [1, 0, 0]])
    ]
    assert losses[0] == losses[1]


def test_a_problem_with_a_users_functions_survives_the_trip_to_a_worker():
    data = spl.Data.gaussian(sp.sin(x), [x])
    problem = spl.Problem(spl.Network([1, 1, 1], sp.atan(x)), data, sp.Lambda((y, t), (y - t) ** 4))
    loss = problem.loss([1, 2, 3, 4])
    assert pickle.loads(pickle.dumps(problem)).loss([1, 2, 3, 4]) == loss


def test_built_in_functions_need_no_sympy():
    code = (
        "import sys, symplateau as s; s.find_plateau(s.Problem(s.Network([1, 1, 1], bias=False), "
        "s.Data([1, 2, 3], [0.5, 0.8, 0.9])), [0.5, 1]); print({'sympy', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def problem(targets=(1, 0), loss="squared", sizes=(1, 1, 1), activation="tanh", **options):
    return spl.Problem(spl.Network(sizes, activation), spl.Data([1, 2], targets), loss, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: spl.Data([1, np.nan], [1, 2]), r"`inputs`.*NaN.*\[1\]"),
        (lambda: spl.Data([1, 2], [1, np.inf]), "`targets`.*inf"),
        (lambda: spl.Data(pd.Series([1, None], dtype="Int64"), [1, 2]), "`inputs`"),
        (lambda: spl.Data([], []), "empty"),
        (lambda: spl.Data([1, 2], [1]), "2 rows"),
        (lambda: spl.Data([[1, 2], [3]], [1, 2]), "rectangular"),
        (lambda: spl.Data(["a", "b"], [1, 2]), "real numbers"),
        (lambda: spl.Data([1j, 2], [1, 2]), "real numbers"),
        (lambda: spl.Data(np.ones((2, 2, 2)), [1, 2]), "one row for each sample"),
        (lambda: spl.Data([1, 2], [1, 2], [1, -1]), "negative"),
        (lambda: spl.Data([1, 2], [1, 2], [0, 0]), "positive"),
        (lambda: spl.Network([1]), "sizes"),
        (lambda: spl.Network([1, 0, 1]), "sizes"),
        (lambda: spl.Network([1, 1, 1], "squared"), "activation"),
        (lambda: spl.Network([1, 1, 1], bias="all"), "bias"),
        (lambda: spl.Network([1, 1, 1], ["tanh", "erf"]), "needs 1"),
        (lambda: problem(sizes=(2, 1, 1)), "1 input"),
        (lambda: problem(loss="tanh"), "loss"),
        (lambda: problem((1, -1), "binary_cross_entropy"), r"\[0, 1\]"),
        (lambda: problem((1, -1), "poisson"), "negative"),
        (lambda: problem((1, 3), "softmax_cross_entropy", (1, 1, 3)), "Class numbers"),
        (lambda: problem([[1, 1], [0, 1]], "softmax_cross_entropy", (1, 1, 2)), "sum to 1"),
        (lambda: problem(penalty=-1), "penalty"),
        (lambda: problem().loss([1, 2]), r"shape \(4,\)"),
        (lambda: problem().gradient([1, 2, 3, np.nan]), "NaN"),
        (lambda: problem(loss="poisson").loss([0, 1, 1000, 0]), "not finite"),
        (lambda: problem(activation="relu").hessian([1, 2, 3, 4]), "kink"),
        (lambda: problem(activation=sp.Piecewise((x, x > 0), (0, True))).hessian([1, 2, 3, 4]), "kink"),
        (lambda: problem(activation=sp.sqrt(x**2)).hessian([1, 2, 3, 4]), "kink"),
        (lambda: problem(sizes=(1, 2000, 1)).hessian(np.ones(6001)), "limit"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(spl.SymplateauError, match=message):
        call()


def test_a_kinked_activation_still_has_a_gradient():
    kinked, theta = problem(activation=sp.Max(x, x / 10)), np.array([-1.5, 1, 0.3, 2])
    assert_allclose(kinked.gradient(theta), differences(kinked.loss, theta, np.ones(4)))
