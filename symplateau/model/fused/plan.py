"""What a compiled pass is made for, and when compiling one pays."""

import functools
import importlib
import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from symplateau.errors import InputError, MissingExtraError
from symplateau.model.nonlinearities import Activation, Loss
from symplateau.simd import jit

PATIENCE = 0.1  # seconds of NumPy on one kind of job before it is compiled: about what compiling takes
_LAYER_SECONDS, _UNIT_SECONDS, _WEIGHT_SECONDS = 1.5e-5, 1e-8, 1e-10  # NumPy's cost; the last two per sample

_TINY, _MANY_SAMPLES = 12, 512  # so few parameters need longer vectors to keep the processor busy
_WIDE = 4096  # parameters; from here on matrix products dominate, and get most of the registers


@dataclass(frozen=True)
class Plan:
    """All that the machine code depends on, besides its job."""

    sizes: tuple[int, ...]
    biases: tuple[bool, ...]
    activations: tuple[Activation, ...]
    loss: Loss | None
    register: int  # lanes to a register
    registers: int  # to a vector; several give independent work, which hides each instruction's latency
    gathered: bool = False  # whether a list of rows picks the samples; if not, the tables are column-major
    order: int = 1  # of the activations' derivatives: 2 for the Hessian, 1 for the Gauss-Newton matrix

    @staticmethod
    def of(network: Any, loss: Loss | None, samples: int, **options: Any) -> "Plan":
        """The plan whose vectors run across this many samples."""
        register, most = jit.register_width(), 4
        if register == 8 and network.size <= _TINY and samples >= _MANY_SAMPLES:
            most = 8
        elif register < 8 and network.size > _WIDE:
            most = 2
        registers = next((count for count in (1, 2) if samples <= count * register), most)
        return _plan(network.sizes, network.biases, network.activations, loss, register, registers, **options)

    @functools.cached_property
    def width(self) -> int:
        """Lanes to a vector."""
        return self.register * self.registers

    @property
    def tile(self) -> int:
        """The vectors of sums that the 16 or 32 registers hold beside their operands."""
        accumulators = (24 if self.size > _WIDE else 16) // (1 if self.register == 8 else 2)
        return min(8, accumulators // self.registers)

    @functools.cached_property
    def columns(self) -> list[int]:
        """The length of a row of each layer's matrix."""
        return [size + bias for size, bias in zip(self.sizes, self.biases, strict=False)]

    @functools.cached_property
    def offsets(self) -> list[int]:
        """Where each layer begins in θ, and where θ ends."""
        counts = (units * columns for units, columns in zip(self.sizes[1:], self.columns, strict=True))
        return [0, *itertools.accumulate(counts)]

    @property
    def size(self) -> int:
        return self.offsets[-1]

    @functools.cached_property
    def kept(self) -> dict[str, tuple[int, ...]]:
        """The buffers that Hessian products need of each vector of samples, and their layers' lengths."""
        names = ("slopes", "deltas", "second_terms")[: self.order + 1]
        return {"values": self.sizes, **dict.fromkeys(names, self.sizes[1:])}


_plan = functools.lru_cache(maxsize=256)(Plan)  # so that its properties are worked out once


def compile_job(job: str, signature: jit.Signature, plan: Plan, **options: Any) -> Callable[..., None]:
    """The function that the class `job`, named with its module, traces for this plan."""
    return _compile_job(job, tuple(signature.items()), plan, tuple(options.items()))


@functools.lru_cache(maxsize=256)
def _compile_job(job: str, signature: Any, plan: Plan, options: Any) -> Callable[..., None]:
    def body(given: Any) -> None:
        module, _, name = job.rpartition(".")
        getattr(importlib.import_module(module), name)(plan, given, **dict(options)).run()

    return jit.compiled(repr((job, plan, options)), dict(signature), body)


class Account:
    """The time that NumPy has spent on one kind of job in this process.

    It is estimated from the work and not measured, so a program switches at the same call in every run.
    """

    def __init__(self, sizes: tuple[int, ...]) -> None:
        weights = sum(fan_in * units for fan_in, units in itertools.pairwise(sizes))
        self._per_call = _LAYER_SECONDS * len(sizes)
        self._per_sample = _UNIT_SECONDS * sum(sizes[1:]) + _WEIGHT_SECONDS * weights
        self.spent, self.possible = 0.0, True

    def pays(self, samples: float, ahead: float = 0, passes: int = 1) -> bool:
        """Count passes over this many samples, and say whether to compile, if `ahead` more are to come."""
        seconds = self._per_call + self._per_sample * samples
        self.spent += passes * seconds
        return self.possible and self.spent + ahead * seconds > _patience()

    def attempt(self, build: Callable[..., Any], *arguments: Any) -> Any:
        """What `build` compiles; None, now and from now on, if it lacks llvmlite or a function."""
        try:
            return build(*arguments) if self.possible else None
        except (MissingExtraError, jit.UncompilableError):
            self.possible = False
            return None


@functools.lru_cache(maxsize=1024)
def account(job: str, sizes: tuple[int, ...], *functions: Any) -> Account:
    """The one account of a job on networks of these sizes, activations and loss."""
    return Account(sizes)


def _patience() -> float:
    given = os.environ.get("SYMPLATEAU_COMPILE_AFTER") or PATIENCE
    try:
        return float(given)
    except ValueError:
        raise InputError(f"SYMPLATEAU_COMPILE_AFTER must be seconds, or inf; not {given!r}.") from None
