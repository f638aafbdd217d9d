"""The sums in FLINT's matrices against plain backpropagation on balls, and against floats."""

import numpy as np
import pytest
from flint import arb

import symplateau as spl
from symplateau.model import ball_sums
from symplateau.series.balls import Balls


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("sizes", "bias", "loss"),
    [
        ([2, 3, 1], True, "squared"),
        ([1, 3, 2], False, "squared"),
        ([2, 3, 2], "hidden", "poisson"),
        ([2, 3, 3], True, "softmax_cross_entropy"),
        ([1, 3, 2, 1], True, "squared"),
    ],
)
def test_they_enclose_what_backpropagation_does(sizes, bias, loss, weighted, monkeypatch):
    monkeypatch.setattr(ball_sums, "_BLOCK", 4)
    rng, network = np.random.default_rng(0), spl.Network(sizes, bias=bias)
    targets = np.eye(3)[rng.integers(3, size=7), : sizes[-1]]
    data = spl.Data(rng.normal(size=(7, sizes[0])), targets, rng.random(7) if weighted else None)
    problem, theta = spl.Problem(network, data, loss), network.initialize(1)
    first = network.unit_indices(0, 0)[0]
    theta[network.unit_indices(0, 2)[0]] = theta[first]  # these two share their features
    with Balls(40) as domain:
        inputs, targets, weights = data.table(domain)
        given = inputs.T, targets.T, ball_sums.BallSums.weights_of(data, domain)
        sums = ball_sums.BallSums(network, problem.loss_function, *given, domain)
        point, block = domain.from_floats(theta), (inputs.T, targets.T, weights)
        plain = ball_sums.backpropagated(network, problem.loss_function, point, 2, (0, 2), block, domain)
        found = sums(point, 2, (0, 2))
        for one, other in [
            *zip(found, plain, strict=True),
            (sums(point, 1).gradient, plain.gradient),
        ]:
            assert all(gap.contains(0) and gap.rad() < 1e-35 for gap in np.ravel(one - other))
        assert np.allclose(found.hessian.astype(float), problem.hessian(theta), atol=1e-13)

        # Two balls with the same radius may still stand for different weights.
        wide, moved = point + arb(0, 1e-6), point.copy()
        moved[first] += 0.99e-6
        for outer, inner in zip(sums(wide, 2), sums(moved, 2), strict=True):
            assert all(map(arb.contains, np.ravel(outer), np.ravel(inner)))


def test_sech2_keeps_its_digits_after_a_tanh():
    with Balls(30) as domain:
        x = domain.from_floats([-300, -20, -4, -1e-30, 0, 0.5, 3, 4.5, 40])
        for before in (x, x[::-1], x + 1):
            domain.apply("tanh", before)
            for found, point in zip(domain.apply("sech2", x), x, strict=True):
                assert found.overlaps(point.cosh() ** -2) and found.rad() < 1e-25 * found.mid()
