"""Steps of gradient descent in a loop that is compiled for one network, and kept on disk."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from symplateau.dynamics.batches import SMALL_BATCH, Batches
from symplateau.dynamics.stepper import Chunk, Stepper
from symplateau.model import Data
from symplateau.model.fused import calls
from symplateau.model.fused.plan import Plan, compile_job
from symplateau.simd import jit
from symplateau.validation import Array

_FEW_PARAMETERS = 48  # up to here, long vectors of all parameters fit in the first cache
_MOST_ACROSS_STARTS = 4096  # parameters; a vector for each of them fits in the second cache
_DRAW_WORK = 100  # the cost of drawing a sample, in parameters
_SHARED_WORK, _SHARED_STARTS = 8e6, 4  # threads share the samples of so heavy a step, if starts are so few

_SIGNATURE = {
    "theta": "real 2",  # (starts, parameters)
    "records": "real 3",  # (starts, records, parameters)
    "penalty": "real 1",
    "rates": "real 1",
    "inputs": "real 2",  # row-major if the plan gathers, and else column-major
    "targets": "real 2",
    "weights": "real 1",  # of a step's samples
    "rows": "whole 3",  # (steps, starts, samples)
    "weight": "real",  # a factor of all weights
    **dict.fromkeys(Chunk._fields, "whole"),
}


@cache
def _normals() -> Callable[..., None]:
    signature = {"out": "real 1", "next_bits": "whole", "state": "whole"}
    return jit.compiled_from("symplateau.simd.ziggurat:fill", signature)


class QuickGenerator(np.random.Generator):
    """NumPy's normal numbers, to rounding, from compiled code: most of the cost of online learning."""

    def standard_normal(self, size: Any) -> Array:  # type: ignore[override]
        out, source = np.empty(size), self.bit_generator.ctypes
        _normals()(
            out.reshape(-1), ctypes.cast(source.next_uint64, ctypes.c_void_p).value, source.state_address
        )
        return out


@dataclass(frozen=True)
class CompiledStepper(Stepper):
    """Many steps in one call, which releases the interpreter's lock."""

    name = "numba"
    generator = QuickGenerator
    threaded = True
    work_per_chunk = 1e8

    def __post_init__(self) -> None:
        self._function  # noqa: B018  (compile now, on the caller's thread)

    @cached_property
    def _layout(self) -> str:
        """The class of `layouts.py` that fills the lanes best."""
        size = self.problem.size
        crowded = size > _MOST_ACROSS_STARTS or (self.starts <= 2 and size > _FEW_PARAMETERS)
        if self.random and self.samples == 1 and crowded:
            return "Units"
        fixed = self.random or not self.problem.data.refines
        few_samples = self.samples < min(SMALL_BATCH, 4 * self.starts + 1)
        return "Starts" if fixed and few_samples and size <= _MOST_ACROSS_STARTS else "Samples"

    @cached_property
    def _plan(self) -> Plan:
        plan = Plan.of(self.problem.network, self.problem.loss_function, self.samples, gathered=self.random)
        if self._layout != "Starts":
            return plan
        long = self.problem.size <= _FEW_PARAMETERS and self.starts > plan.register
        return replace(plan, registers=4 if long else 1, gathered=True)

    @cached_property
    def _function(self) -> Callable[..., Any]:
        options = {"penalized": self.problem.penalized, "frozen": self.frozen, "single": self.samples == 1}
        return compile_job(f"symplateau.dynamics.layouts.{self._layout}", _SIGNATURE, self._plan, **options)

    @property
    def group_size(self) -> int:
        together = self._plan.width if self._layout == "Starts" else 1
        work = together * self.steps * self.samples * (self.problem.size + self.random * _DRAW_WORK)
        return together * int(np.clip(self.work_per_chunk / (8 * work + 1), 1, 256))

    def prepare(self, data: Data) -> Any:
        if self._layout == "Starts":
            return (
                *map(np.ascontiguousarray, (data.inputs, data.targets, data.weights)),
                np.arange(len(data)),
            )
        return (*calls.filled(self._plan, data), np.arange(1))

    def full(self, theta: Array, prepared: Any, chunk: Chunk, records: Array) -> None:
        self._call(theta, prepared, self.problem.scale, chunk, records)

    def drawn(self, theta: Array, batches: Batches, chunk: Chunk, records: Array) -> None:
        samples = (batches.inputs, batches.targets, np.ones(self.samples), batches.rows)
        self._call(theta, samples, self.problem.scale / self.samples, chunk, records)

    def _call(self, theta: Array, samples: Any, weight: float, chunk: Chunk, records: Array) -> None:
        *tables, rows = samples
        rows = np.broadcast_to(rows, (chunk.steps, len(theta), rows.shape[-1]))
        self._function(theta, records, self.problem.penalty, self.rates, *tables, rows, weight, *chunk)


@dataclass(frozen=True)
class SharedStepper(Stepper):
    """For a few starts with heavy steps: each start's threads share the samples of every step."""

    threads: int

    name = "numba"
    generator = QuickGenerator
    threaded = True
    work_per_chunk = 1e8
    group_size = 1

    def __post_init__(self) -> None:
        self._batch_gradient if self.random else self.prepare(self.problem.data)  # compile now

    @cached_property
    def _batch_gradient(self) -> Callable[..., Array]:
        plan = Plan.of(self.problem.network, self.problem.loss_function, self.samples, gathered=True)
        return calls.batch_gradient(plan, self.problem.scale / self.samples, self.threads)

    def prepare(self, data: Data) -> Any:
        problem = self.problem
        total = calls.CompiledSum(
            problem.network, problem.loss_function, data, problem.scale, 1, self.threads
        )
        return lambda theta: total(theta[0])[None, :-1]

    def drawn(self, theta: Array, batches: Batches, chunk: Chunk, records: Array) -> None:
        def on(rows: Array) -> Callable[[Array], Array]:
            return lambda theta: self._batch_gradient(theta[0], batches.inputs, batches.targets, rows[0])[
                None, :-1
            ]

        self.advance(theta, map(on, batches.rows), chunk, records)


def compiled_stepper(plain: Stepper, threads: int) -> Stepper:
    """The fastest stepper for a job. It rests on the job alone, so that threads cannot change a digit."""
    job = (plain.problem, plain.learning_rate, plain.samples, plain.starts, plain.steps, plain.random)
    heavy = plain.samples * plain.problem.size >= _SHARED_WORK
    if heavy and plain.starts <= _SHARED_STARTS and plain.samples >= 2 * calls.SHARE_SAMPLES:
        return SharedStepper(*job, -(-threads // plain.starts))
    return CompiledStepper(*job)
