import numpy as np

import symplateau as spl
from symplateau.model.tied import Tied


def test_derivatives_agree_with_finite_differences():
    rng, network = np.random.default_rng(0), spl.Network([2, 3, 2])
    data = spl.Data(rng.normal(size=(9, 2)), rng.normal(size=(9, 2)))
    whole = spl.Problem(network, data, penalty=0.1, frozen=np.arange(network.size) == 9)
    layer, source = whole.layers[0], np.arange(whole.size)
    source[layer.incoming[2]], source[layer.outgoing[2]] = layer.incoming[0], layer.outgoing[0]
    tied, theta = Tied(whole, source, held=source == 3), network.initialize()
    steps = 1e-6 * np.diag(~tied.frozen)
    assert len(tied.free) == whole.size - 7 and tied.loss(theta) == whole.loss(theta[source])
    for function, derivative in ((tied.loss, tied.gradient), (tied.gradient, tied.hessian)):
        differences = [(function(theta + step) - function(theta - step)) / 2e-6 for step in steps]
        np.testing.assert_allclose(derivative(theta), differences, atol=1e-8)
    np.testing.assert_allclose(tied.hessian_operator(theta).toarray(), tied.hessian(theta), atol=1e-13)
