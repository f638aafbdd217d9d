import numpy as np
import pytest

import symplateau as spl
from symplateau.model.importers import from_jax, to_jax

jax = pytest.importorskip("jax")
jnp = jax.numpy

rng = np.random.default_rng(0)
X, LABELS = rng.normal(size=(20, 2)), np.arange(20) % 3


def loss_with(activation):
    def loss(parameters):
        logits = activation(X @ parameters["first"].T) @ parameters["second"].T
        return -jax.nn.log_softmax(logits)[np.arange(20), LABELS].mean()

    return loss


PARAMETERS = {"first": jnp.array(rng.normal(size=(4, 2))), "second": jnp.array(rng.normal(size=(3, 4)))}


def test_the_derivatives_are_those_of_a_problem():
    objective, theta = from_jax(loss_with(jax.nn.softplus), PARAMETERS)
    problem = spl.Problem(
        spl.Network([2, 4, 3], "softplus", False), spl.Data(X, LABELS), "softmax_cross_entropy"
    )
    rounding = objective.rounding(theta)
    assert abs(objective.loss(theta) - problem.loss(theta)) < rounding.loss < 1e-4
    assert (np.abs(objective.gradient(theta) - problem.gradient(theta)) < rounding.gradient).all()
    np.testing.assert_allclose(objective.hessian(theta), problem.hessian(theta), atol=1e-5)
    np.testing.assert_array_equal(to_jax(PARAMETERS, theta)["second"], PARAMETERS["second"])
    assert objective.smooth and objective.work > 20 * objective.size
    assert not from_jax(loss_with(jax.nn.relu), PARAMETERS)[0].smooth


def test_minimize_and_a_loss_that_cannot_be_compiled():
    objective, theta = from_jax(lambda p: ((X @ p[0] + p[1] - LABELS) ** 2).mean(), (jnp.ones(2), 0.0))
    best = np.linalg.lstsq(np.c_[X, np.ones(20)], LABELS)[0]
    np.testing.assert_allclose(spl.minimize(objective, theta).x, best, atol=1e-4)
    assert spl.diagnose(objective, theta).status == "unconverged"
    assert spl.diagnose(objective, best).status == "minimum"
    branching, theta = from_jax(lambda p: p**2 if p > 0 else -p, 3.0)
    assert branching.hessian(theta).item() == 2 and not branching.smooth


def test_mixed_precisions_need_no_promotion():
    parameters = jnp.ones(1, "bfloat16"), jnp.ones(1, "float16")
    with jax.numpy_dtype_promotion("strict"):
        objective, theta = from_jax(lambda p: p[0].astype("float32") @ p[1].astype("float32"), parameters)
        assert objective.gradient(theta * [2, 3]).tolist() == [3, 2]
        assert objective.hessian(theta).tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("function", "parameters", "message"),
    [
        (jnp.sum, jnp.arange(3), "floating"),
        (jnp.sin, jnp.ones(2), "one number"),
        (1, 1.0, "function"),
        (jnp.sum, ["text"], "array"),
    ],
)
def test_refusals(function, parameters, message):
    with pytest.raises(spl.InputError, match=message):
        from_jax(function, parameters)
