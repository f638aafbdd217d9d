"""An activation's jet on a million points: each target of `generate_kernels`, beside jitted JAX.

Run `python benchmarks/targets.py [points]`. Everything is in float64, and the results are compared.
"""

import sys
import time
import timeit

import jax
import jax.numpy as jnp
import numpy as np
import sympy as sp

import symplateau as spl

jax.config.update("jax_enable_x64", True)
a = sp.Symbol("a")
CASES = {
    "tanh": ("tanh", jnp.tanh),
    "softplus": ("softplus", jax.nn.softplus),
    "gelu": ("gelu", lambda x: jax.nn.gelu(x, approximate=False)),
    "mish": (a * sp.tanh(sp.log(1 + sp.exp(a))), jax.nn.mish),
}


def by_autodiff(function):
    """The value and two derivatives, as a user of JAX would write them."""

    def slope(inner):
        return lambda x: jax.jvp(inner, (x,), (jnp.ones_like(x),))[1]

    return lambda x: (function(x), slope(function)(x), slope(slope(function))(x))


def timed(function, points):
    """The results, and the seconds of the first call and of a later one."""
    start = time.perf_counter()
    results = jax.block_until_ready(function(points))
    first = time.perf_counter() - start
    later = timeit.repeat(lambda: jax.block_until_ready(function(points)), number=1, repeat=31)
    return np.array(results), first, np.median(later)


def main(size=1_000_000):
    points = 3 * np.random.default_rng(0).normal(size=size)
    print("| Activation | Code | First call, s | Later calls, ms | Speed against our jitted JAX kernel |")
    print("| --- | --- | --- | --- | --- |")
    for name, (activation, peer) in CASES.items():
        jets = {
            t: spl.generate_kernels(activation, target=t).activation_jet2 for t in ("jax", "numba", "numpy")
        }
        runs = {
            "jax, jitted": timed(jax.jit(jets["jax"]), jnp.asarray(points)),
            "JAX's own autodiff, jitted": timed(jax.jit(by_autodiff(peer)), jnp.asarray(points)),
            "numba": timed(jets["numba"], points),
            "numpy": timed(jets["numpy"], points),
        }
        expected, _, baseline = runs["jax, jitted"]
        for code, (results, first, later) in runs.items():
            np.testing.assert_allclose(results, expected, atol=1e-12)
            print(f"| {name} | {code} | {first:.2f} | {1e3 * later:.2f} | {baseline / later:.1f}x |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
