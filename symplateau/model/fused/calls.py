"""Call the compiled sums over samples. Heavy ones are cut into shares for threads.

The shares depend on the job alone, so the number of threads never changes a digit.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from symplateau.model.fused.plan import Plan, account, compile_job
from symplateau.model.nonlinearities import Loss
from symplateau.simd.jit import aligned
from symplateau.simd.threads import MOST_THREADS, run_all
from symplateau.validation import Array

_UNIT_WORK = 30  # an activation costs about as much as this many weights
_SHARE_WORK = 7e5  # weights × samples of a forward pass that repay handing its gradient to a thread
SHARE_SAMPLES = 500  # that repay one more copy of the gradient, past the second
_LEAST_SAMPLES = 128  # in a share; this is at least the longest vector

_VECTOR, _TABLE = "real 1", "real 2"
_SAMPLES = {"inputs": _TABLE, "targets": _TABLE, "weights": _VECTOR, "weight": "real"}
_GATHERED = {"inputs": _TABLE, "targets": _TABLE, "rows": "whole 1", "weight": "real"}


def _job(name: str, plan: Plan, out: str = _VECTOR, **arguments: str) -> Callable[..., None]:
    return compile_job(f"symplateau.model.fused.{name}", {"theta": _VECTOR, "out": out, **arguments}, plan)


def shares(plan: Plan, samples: int, passes: float = 1) -> list[slice]:
    """The samples in a power of two of runs, all but the last of which are whole vectors."""
    work = passes * samples * (plan.size + _UNIT_WORK * sum(plan.sizes[1:]))
    limits = (work // _SHARE_WORK, max(2, samples // SHARE_SAMPLES), samples // _LEAST_SAMPLES, MOST_THREADS)
    count = 1 << max(1, int(min(limits))).bit_length() - 1
    ends = [round(k * samples / count / plan.width) * plan.width for k in range(count)]
    return list(itertools.starmap(slice, itertools.pairwise([*ends, samples])))


def _summed(function: Callable[..., None], theta: Array, shape: Any, parts: Sequence, threads: Any) -> Array:
    """The sum of what the function writes for each part's arguments."""
    total = np.empty(shape)
    if len(parts) == 1:
        function(theta, total, *parts[0])
        return total
    others = np.empty((len(parts) - 1, *total.shape))
    run_all(
        function, [(theta, out, *part) for out, part in zip([total, *others], parts, strict=True)], threads
    )
    with np.errstate(all="ignore"):
        for other in others:
            total += other
    return total


def filled(plan: Plan, data: Any) -> tuple[Array, Array, Array]:
    """Column-major inputs and targets, and the weights, with weightless copies if they fill no vector."""
    inputs, targets, weights = data.inputs, data.targets, data.weights
    if (count := len(weights)) < plan.width:
        rows = np.arange(plan.width)
        inputs, targets, weights = (
            inputs[rows % count],
            targets[rows % count],
            weights[rows % count] * (rows < count),
        )
    return (
        np.asfortranarray(inputs, float),
        np.asfortranarray(targets, float),
        np.asfortranarray(weights, float),
    )


def _parts(plan: Plan, data: Any, scale: float, passes: float) -> list[tuple]:
    columns = filled(plan, data)
    return [(*(column[part] for column in columns), scale) for part in shares(plan, len(columns[2]), passes)]


class CompiledSum:
    """Maps θ to the gradient followed by the loss, or for order 0 to the loss alone, as one array."""

    def __init__(
        self, network: Any, loss: Loss, data: Any, scale: float, order: int, threads: Any = None
    ) -> None:
        plan = Plan.of(network, loss, len(data))
        self._function = _job("jobs.Gradient" if order else "jobs.Value", plan, **_SAMPLES)
        self._parts, self._threads = _parts(plan, data, scale, 1 if order else 0.5), threads
        self._size, self._length = network.size, network.size * order + 1

    def __call__(self, theta: Array) -> Array:
        theta = np.ascontiguousarray(theta, float).reshape(self._size)
        return _summed(self._function, theta, self._length, self._parts, self._threads)


def batch_gradient(plan: Plan, weight: float, threads: int) -> Callable[[Array, Array, Array, Array], Array]:
    """The function from θ, row-major inputs and targets, and some of their rows, to the gradient and loss."""
    function = _job("jobs.Gradient", plan, **_GATHERED)

    def gradient(theta: Array, inputs: Array, targets: Array, rows: Array) -> Array:
        parts = [(inputs, targets, rows[part], weight) for part in shares(plan, len(rows))]
        return _summed(function, theta, plan.size + 1, parts, threads)

    return gradient


@functools.lru_cache(maxsize=256)
def _require_derivatives(plan: Plan) -> None:
    """Let the NumPy kernels refuse a second derivative that does not exist."""
    for activation in plan.activations:
        activation.jet(np.empty(0), plan.order)
    if plan.loss and plan.loss.separable:
        plan.loss.jet(np.empty(0), np.empty(0), 2)


class CompiledProducts:
    """Maps θ to its kept pass, for products with the Hessian, or with the Gauss-Newton matrix (order 1)."""

    def __init__(self, network: Any, loss: Loss, data: Any, scale: float, order: int) -> None:
        self.plan = plan = Plan.of(network, loss, len(data), order=order)
        _require_derivatives(plan)
        self._keep = _job("jobs.Keep", plan, kept=_TABLE, **_SAMPLES)
        self._multiply = _job("jobs.Product", plan, _TABLE, kept=_TABLE, directions=_TABLE)
        self._parts = _parts(plan, data, scale, 1.5)
        self._length = plan.width * sum(map(sum, plan.kept.values()))  # of a row: one vector of samples
        self._rows = [0, *itertools.accumulate(-(-len(part[2]) // plan.width) for part in self._parts)]

    def __call__(self, theta: Array) -> "KeptPass":
        theta = np.array(theta, float).reshape(self.plan.size)
        table = aligned(self._rows[-1] * self._length).reshape(-1, self._length)
        kept = [table[first:last] for first, last in itertools.pairwise(self._rows)]
        calls = [(rows, *part) for rows, part in zip(kept, self._parts, strict=True)]
        return KeptPass(self.plan, self._multiply, theta, kept, _summed(self._keep, theta, 1, calls, None))


class KeptPass(NamedTuple):
    """Called with (size,) or (size, k), it gives the product."""

    plan: Plan
    multiply: Callable[..., None]
    theta: Array
    kept: list[Array]  # for each share
    check: Array  # NaN unless the gradient is finite

    def __call__(self, columns: Array) -> Array:
        directions = np.ascontiguousarray(columns.T, float).reshape(-1, self.plan.size)
        parts = [(kept, directions) for kept in self.kept]
        total = _summed(self.multiply, self.theta, directions.shape, parts, None)
        return total.T if columns.ndim == 2 else total[0]

    def diagonal(self) -> Array:
        function = _job("diagonals.Recursive", self.plan, kept=_TABLE)
        return _summed(function, self.theta, self.plan.size, [(kept,) for kept in self.kept], None)


def exact_diagonal(network: Any, loss: Loss, data: Any, scale: float, theta: Array) -> Array:
    plan = Plan.of(network, loss, len(data), order=2)
    _require_derivatives(plan)
    function, parts = _job("diagonals.Exact", plan, **_SAMPLES), _parts(plan, data, scale, 2)
    return _summed(function, np.ascontiguousarray(theta, float), plan.size, parts, None)


def predict(network: Any, theta: Array, inputs: Array) -> Array | None:
    """The outputs (samples, outputs); None while NumPy is the better way, or if an input is not finite."""
    spent = account("predict", network.sizes, network.biases, network.activations)
    if not spent.pays(len(inputs) / 2):
        return None
    return spent.attempt(_predict, network, theta, inputs)


@functools.lru_cache(maxsize=256)
def _predictor(plan: Plan, samples: int) -> tuple[Callable[..., None], list[slice]]:
    return _job("jobs.Predict", plan, _TABLE, inputs=_TABLE, flag=_VECTOR), shares(plan, samples, 0.5)


def _predict(network: Any, theta: Array, inputs: Array) -> Array | None:
    plan, count = Plan.of(network, None, len(inputs)), len(inputs)
    function, parts = _predictor(plan, count)
    theta, inputs = np.ascontiguousarray(theta, float), np.ascontiguousarray(inputs, float)
    out, flag = np.empty((plan.sizes[-1], count + -count % plan.width)), np.zeros(1)
    run_all(function, [(theta, out[:, part.start :], inputs[part], flag) for part in parts])
    return None if flag[0] else out[:, :count].T
