"""Plateaus beyond the paper's two, on which claims are checked too."""

import functools

import numpy as np
import sympy as sp

from symplateau import examples
from symplateau.model import Data, Network, Problem
from symplateau.plateau import Plateau, find_plateau
from symplateau.plateau.prescription import prescribe_H

BIASED_H = 1e-3 * np.array([[2.0, 0.5, 0.0], [0.5, 1.0, 0.2], [0.0, 0.2, 1.5]])


def indefinite() -> Plateau:
    return examples.example2(activation="tanh")


def few_samples() -> Plateau:
    """Example 2 on few enough draws for mpmath to be quick."""
    return examples.example2(samples=200)


@functools.cache
def biased() -> Plateau:
    """Two inputs and biases in both layers, with targets that make H positive definite."""
    inputs = np.random.default_rng(0).normal(size=(400, 2))
    return prescribe_H(Network([2, 1, 1]), [0.3, 1.0, -0.7, 0.1, 1.2], inputs, BIASED_H).plateau


@functools.cache
def wider() -> Plateau:
    """The second of two softplus units, which has v* < 0, with a negative definite H."""
    inputs = np.random.default_rng(1).normal(size=(400, 2))
    network = Network([2, 2, 1], "softplus", bias=False)
    return prescribe_H(network, [2.0, -1.0, 0.5, 2.0, 1.0, -1.5], inputs, -BIASED_H[:2, :2], unit=1).plateau


@functools.cache
def two_outputs() -> Plateau:
    x = sp.Symbol("x")
    data = Data.gaussian([2 * sp.tanh(x) - sp.tanh(4 * x), sp.tanh(2 * x)], [x], cov=4)
    return find_plateau(Problem(Network([1, 1, 2], bias=False), data), [0.7, 1, 1])
