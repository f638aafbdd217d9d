"""Problems with a known critical point, for the tests of the diagnosis."""

import functools

import numpy as np

import symplateau as spl
from symplateau.model.training import Optimizer, ProblemTraining
from symplateau.optimize import local_minimum, newton_search
from symplateau.plateau.shares import split_unit


@functools.cache
def narrow_minimum(sizes, activation="tanh", bias=True, loss="squared"):
    """A small network at a nondegenerate minimum, on noisy targets that it cannot fit."""
    network = spl.Network(sizes, activation, bias)
    for seed in range(20):
        rng = np.random.default_rng(seed)
        inputs, teacher = rng.normal(size=(300, sizes[0])), 2 * network.initialize(seed)
        targets = network.predict(teacher, inputs)
        targets += 0.1 * targets.std() * (rng.normal(size=targets.shape) + np.sin(3 * inputs[:, :1]))
        if loss != "squared":
            targets = np.exp(targets) / np.exp(targets).sum(axis=1, keepdims=True)
        problem = spl.Problem(network, spl.Data(inputs, targets), loss)
        try:
            return problem, local_minimum(problem, newton_search(problem, teacher), teacher).theta
        except spl.SymplateauError:
            continue
    raise AssertionError("no minimum")


def split(problem, theta, lam, layer=0, unit=0, penalty=0.0):
    network = problem.network
    wider = network.resized(layer, network.sizes[layer + 1] + 1)
    wide = spl.Problem(wider, problem.data, problem.loss_function, penalty=penalty)
    return wide, split_unit(network, theta, layer, unit, lam)


class SGD(Optimizer):
    def steps(self, theta, batches, rate_factor, resume):
        for evaluate in batches:
            theta = theta - rate_factor * self.rate * evaluate(theta)[1]
            yield theta


def with_sgd(problem, rate):
    """The problem as an importer gives it, when it is told of the optimizer."""
    problem = problem.with_data(problem.data)
    problem.training = ProblemTraining(problem, SGD("SGD", rate, None))
    return problem


def jittered(theta, size=1e-4, seed=0):
    return theta + size * np.random.default_rng(seed).normal(size=len(theta))


def only(report, kind):
    (finding,) = [finding for finding in report.findings if finding.kind == kind]
    return finding


def assert_escapes(problem, theta, report):
    move = report.move
    assert move.moves
    assert problem.loss(report.escape()) == move.loss < problem.loss(theta)
    assert np.isclose(move.polish_gain + move.measured_gain, problem.loss(theta) - move.loss)
    assert 0.25 <= move.measured_gain / move.predicted_gain < 2
