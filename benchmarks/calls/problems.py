"""The problems that the rows share. No other benchmark uses them."""

import sys

import numpy as np

import symplateau as spl

SAMPLES = "samples", (100, 1_000, 10_000)
UNITS = "units", (4, 100, 1_000)
FEW_UNITS = "units", (4, 30, 300)
POINTS = "points", (10, 100_000, 1_000_000)
START = np.array([0, 0.3, 0.3, 0.3, 0, 1])


def regression(samples, inputs=3):
    rng = np.random.default_rng(2027)
    x = rng.normal(size=(samples, inputs))
    return x, np.arctan(x @ rng.normal(size=inputs) * 2 / inputs**0.5) + 0.3 * np.sin(2 * x[:, 0])


def network(units, samples=2_000):
    """Two hidden layers of SiLU units, and a random θ."""
    net = spl.Network([12, units, 24, 1], "silu")
    return spl.Problem(net, spl.Data(*regression(samples, 12))), net.initialize(1)


def one_unit(samples):
    return spl.Problem(spl.Network([3, 1, 1]), spl.Data(*regression(samples)))


def plateau(samples):
    return spl.find_plateau(one_unit(samples), START)


def beside(line):
    return line.theta(1.4) + 1e-3 * line.problem.network.initialize(0)


def forget():
    """Empty the caches of SymPy and of our symbolic code, so that a later call does the work again."""
    from sympy.core.cache import clear_cache

    clear_cache()
    for name, module in list(sys.modules.items()):
        if name.startswith(("symplateau.symbolic", "symplateau.codegen")):
            for value in list(vars(module).values()):
                if hasattr(type(value), "cache_clear"):
                    value.cache_clear()
    return ()
