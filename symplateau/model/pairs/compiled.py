"""Call the compiled integrals of a committee of erf units, the usual student and teacher."""

import functools
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from symplateau.model.fused.plan import account
from symplateau.model.pairs.forms import closed_form
from symplateau.model.pairs.state import Layout
from symplateau.simd import jit
from symplateau.validation import Array

_SIGNATURE = {
    "theta": "real 1",
    "out": "real 1",
    "spreads": "real 1",  # Σw of the student's units
    "taught": "real 2",  # and of the teacher's
    **dict.fromkeys(["variances", "gains", "factors"], "real 1"),  # of each unit: φ(a) = factor erf(gain a)
    "outgoing": "real 2",  # (outputs, units)
    "scale": "real",
}
_PAIR_SAMPLES = 4  # in NumPy, a unit of the teacher costs about as much as this many samples


@functools.lru_cache(maxsize=256)
def _function(job: str, extras: tuple[tuple[str, str], ...], *shape: Any) -> Callable[..., None]:
    def body(given: Any) -> None:
        module, _, name = job.rpartition(".")
        getattr(import_module(f"symplateau.model.fused.{module}"), name)(given, *shape).run()

    return jit.compiled(f"{job} {shape}", _SIGNATURE | dict(extras), body)


class CompiledPairs:
    """Maps θ to the gradient followed by the loss, without the labels' noise, once `ready` says so."""

    job = "pairs.ErfPairs"
    extras: tuple[tuple[str, str], ...] = ()  # its arguments after those of the signature

    def __init__(self, layout: Layout, scale: float) -> None:
        self.layout, self.scale, network = layout, scale, layout.network
        self.forms: Any = [closed_form(activation) for activation in layout.activations]
        self.applies = all(centered for (_, centered), _ in layout.column_runs) and all(
            form and form.base == "erf" and len(form.terms) == 1 and not (form.terms[0][2] or form.polynomial)
            for form in self.forms
        )
        self.account = account(self.job, network.sizes, len(layout.weights))
        self.function: Any = None

    def ready(self, ahead: float = 0, passes: int = 1) -> bool:
        """Count a call, and say whether it is compiled, if `ahead` more are to come."""
        samples = _PAIR_SAMPLES * len(self.forms)
        if not self.function and self.applies and self.account.pays(samples, ahead, passes):
            self.function = self.account.attempt(self._compile)
        return self.function is not None

    def _compile(self) -> Callable[..., None]:
        layout, register = self.layout, jit.register_width()
        factors, gains = (np.array([float(form.terms[0][k]) for form in self.forms]) for k in (0, 1))

        def columns(values: Array) -> Array:
            before = len(gains) - values.shape[-1]
            padded = np.zeros((*values.shape[:-1], len(gains) + -len(gains) % register))
            padded[..., before : len(gains)] = values
            return padded

        tables = map(columns, (layout.variances, gains, factors, layout.outgoing))
        self.constants = (np.ascontiguousarray(layout.spreads, float), *tables, self.scale)
        self.floor = self.scale * float(layout.target_squares.sum()) / 2
        return _function(self.job, self.extras, layout.network.sizes, len(layout.weights), register)

    def _arguments(self, theta: Array, out: Array) -> tuple[Any, ...]:
        network = self.layout.network
        theta = np.ascontiguousarray(theta, float).reshape(network.size)
        weights = theta[network.slices[0]].reshape(network.shapes[0])
        return theta, out, self.layout.covariance.times(weights).ravel(), *self.constants

    def __call__(self, theta: Array) -> Array:
        out = np.empty(self.layout.network.size + 1)
        self.function(*self._arguments(theta, out))
        out[-1] = max(out.item(-1) + self.floor, 0)  # only rounding can make a square negative
        return out


class CompiledHessian(CompiledPairs):
    """Maps θ to the Hessian."""

    job, extras = "committee.ErfHessian", (("covariance", "real 2"),)

    @functools.cached_property
    def _covariance(self) -> Array:
        return np.ascontiguousarray(self.layout.covariance.matrix)

    def __call__(self, theta: Array) -> Array:
        size = self.layout.network.size
        self.function(*self._arguments(theta, out := np.zeros(size * size)), self._covariance)
        return out.reshape(size, size)


class CompiledOnline(CompiledPairs):
    """For the small problem of `Overlaps`, whose covariance changes from call to call."""

    job, extras = "committee.ErfOnline", (("noise", "real"), ("signal_rows", "whole"))

    def expectations(self, theta: Array, overlaps: Array, noise: float, with_signals: bool) -> Array:
        """See `Overlaps.expectations`. Both arrays must be contiguous floats."""
        size, units = len(theta), self.layout.units
        out, rows = np.zeros(size + 1 + units * units), units if with_signals else 0
        self.function(theta, out, overlaps.ravel(), overlaps[units:], *self.constants[1:], noise, rows)
        out[size] += self.floor
        return out
