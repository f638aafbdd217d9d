"""JAX. The kernels keep their arguments' dtype, and can be jitted, mapped and differentiated."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import sympy as sp

from symplateau.codegen.arrays import ArrayBackend
from symplateau.codegen.backend import ELEMENTARY
from symplateau.codegen.numba_header import erfc_polynomial
from symplateau.codegen.stable import safe

_SPECIAL = {"erf": "erf", "loggamma": "gammaln", "gamma": "gamma", "erfinv": "erfinv"}
_ERFC = '''


@jax.custom_jvp
@jax.jit
def _erfc(x):
    """In float64, XLA's own computes three rational functions and keeps each in memory."""
    if x.dtype != jnp.float64:
        return jax.scipy.special.erfc(x)
    size = jnp.minimum(jnp.abs(x), 28)
    r = (size - 4) / (size + 4)
    tail = ({polynomial}) * jnp.exp(-size * size)
    return jnp.where(x < 0, 2 * (size + 4) - tail, tail) / (size + 4)


_erfc.defjvps(lambda change, _, x: -2 / jnp.pi**0.5 * jnp.exp(-x * x) * change)'''


class Jax(ArrayBackend):
    library, like = "jnp", ", dtype=dtype"
    header = '''from typing import Any

import jax.numpy as jnp
import jax.scipy.special


def _arrays(*arguments):
    """The arguments' common floating type, and each as an array of it."""
    dtype = jnp.result_type(float, *(x for x in arguments if hasattr(x, "dtype")))
    return dtype, *(jnp.asarray(x, dtype) for x in arguments)'''
    functions: ClassVar = {
        **{name: f"jnp.{name}" for name in ELEMENTARY},
        **{name: f"jax.scipy.special.{function}" for name, function in _SPECIAL.items()},
        **dict.fromkeys(("erfc", "Erfc"), "_erfc"),
        "polygamma": "jax.scipy.special.polygamma",
        "Log1p": "jnp.log1p",
        "Expm1": "jnp.expm1",
        "Abs": "jnp.abs",
        "solve": "jnp.linalg.solve",
    }

    def opening(self, doc: str) -> str:
        erfc = _ERFC.format(polynomial=erfc_polynomial()) if "_erfc" in self.called else ""
        return super().opening(doc) + erfc

    def prepare(self, expression: sp.Expr) -> sp.Expr:
        return safe(expression, sided=True)

    def convert(self, arguments: Sequence[sp.Symbol]) -> Iterator[str]:
        names = ", ".join(map(str, arguments))
        yield f"dtype, {names} = _arrays({names})"


BACKEND = Jax
