"""The data's part of a loss, and its derivatives, as sums over weighted samples."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symplateau.model.backprop import Pass, backpropagate, blocks
from symplateau.model.data import Data
from symplateau.model.diagonal import backward_passes, exact_diagonal, recursive_diagonal
from symplateau.model.fused import calls
from symplateau.model.fused.calls import CompiledProducts, CompiledSum, KeptPass
from symplateau.model.fused.plan import Account, account
from symplateau.model.hessian import dense_hessian, multiplier
from symplateau.model.network import Network
from symplateau.model.nonlinearities import Loss
from symplateau.model.protocols import Expansion, finite
from symplateau.model.resolution import steepness
from symplateau.validation import Array

_MAX_EXACT_PASSES = 500  # backward passes for an exact diagonal; past it an estimate is cheaper
_USUAL_PRODUCTS = 20  # that an operator is made for
_FEW_PRODUCTS = 40  # parameters; up to here compiled products beat the blocks of one hidden layer


@functools.cache
def _keep_freed_pages() -> None:
    """Free one large array, which is never touched and so costs nothing.

    Until a program has done so, glibc hands each pass's temporaries back to the system, and the page faults
    cost twice as much as the arithmetic. Smaller blocks do not avoid that.
    """
    np.empty(2**21)


@dataclass(frozen=True, eq=False)
class SampleSums:
    """scale · E ℓ. `Problem` checks the arguments, and adds the penalty and the frozen parameters.

    Each job runs in NumPy until compiling it pays; see `fused.plan.Account`.
    """

    network: Network
    data: Data
    loss_function: Loss
    scale: float
    _compiled: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        _keep_freed_pages()

    def __reduce__(self) -> tuple:
        return type(self), (self.network, self.data, self.loss_function, self.scale)  # without machine code

    def samples(self, theta: Array) -> Data:
        """The samples that are summed at θ: `data`, or a finer quadrature if the network is steep."""
        return self.data.resolving(functools.partial(steepness, self.network, self.loss_function, theta))

    def passes(self, theta: Array, order: int, loss_order: int | None = None) -> Iterator[Pass]:
        """Backpropagation over each block of samples."""
        return self._passes(self.samples(theta), theta, order, loss_order)

    def _passes(
        self, samples: Data, theta: Array, order: int, loss_order: int | None = None
    ) -> Iterator[Pass]:
        for block in blocks(self.network, samples, self.scale):
            yield backpropagate(self.network, self.loss_function, theta, block, order, loss_order)

    def account(self, job: str) -> Account:
        network = self.network
        return account(job, network.sizes, network.biases, network.activations, self.loss_function)

    def compiled_sum(self, samples: Data, order: int, ahead: float = 0) -> CompiledSum | None:
        """The compiled loss (order 0) or gradient on `samples`, if it pays with `ahead` calls to come."""
        return self.compiled("gradient" if order else "loss", CompiledSum, samples, order, 1, ahead)

    def compiled(self, job: str, build: type, samples: Data, order: int, passes: float, ahead: float) -> Any:
        """What `build` compiles for `samples`, which is kept; None if it does not pay after these passes."""
        used, function = self._compiled.get(job, (None, None))
        if used is not samples:
            spent = self.account(job)
            if not spent.pays(passes * len(samples), ahead):
                return None
            function = spent.attempt(build, self.network, self.loss_function, samples, self.scale, order)
            self._compiled[job] = samples, function
        return function

    def loss(self, theta: Array) -> float:
        if compiled := self.compiled_sum(samples := self.samples(theta), 0):
            return float(compiled(theta)[0])
        with np.errstate(all="ignore"):
            return float(sum(state.value() for state in self._passes(samples, theta, 0)))

    def loss_and_gradient(self, theta: Array) -> tuple[float, Array]:
        if compiled := self.compiled_sum(samples := self.samples(theta), 1):
            both = compiled(theta)
            return float(both[-1]), both[:-1]
        return self._summed(self._passes(samples, theta, 1))

    @np.errstate(all="ignore")
    def _summed(self, states: Iterable[Pass]) -> tuple[float, Array]:
        value, gradient = np.zeros(()), np.zeros(self.network.size)
        for state in states:
            value += state.value()
            gradient += self.network.pack(state.gradient())
        return float(value), gradient

    def hessian(self, theta: Array, ahead: float = 0) -> Array:
        """The dense Hessian. An infinite number of passes `ahead` has it compiled at once."""
        size, shallow = self.network.size, len(self.network.activations) == 1
        if not shallow or size <= _FEW_PRODUCTS:
            curvature = _Curvature(self, theta, 2, ahead)
            if curvature.charge(size / (8 if shallow else 1)):  # the blocks cost an eighth of the products
                products = curvature(np.eye(size))
                return (products + products.T) / 2
        return dense_hessian(self.network, self.passes(theta, 2))

    def multiplier(self, theta: Array, order: int, compiled: bool) -> Callable[[Array], Array]:
        """Multiplies (size,) or (size, k) by the Hessian, or by the Gauss-Newton matrix for order 1."""
        curvature = _Curvature(self, theta, order, _USUAL_PRODUCTS, compiled)
        finite(
            curvature.machine.check if curvature.machine else [s.deltas[0].sum() for s in curvature.states],
            "gradient",
        )
        return curvature

    def exact_diagonal(self, theta: Array) -> Array | None:
        if (passes := backward_passes(self.network)) > _MAX_EXACT_PASSES:
            return None
        samples, spent = self.samples(theta), self.account("diagonal")
        job = (self.network, self.loss_function, samples, self.scale, theta)
        pays = spent.pays((2 + passes / 3) * len(samples))  # a backward pass is a third of a gradient
        if pays and (diagonal := spent.attempt(calls.exact_diagonal, *job)) is not None:
            return diagonal
        return np.sum([exact_diagonal(self.network, state) for state in self.passes(theta, 2)], axis=0)

    def expansion(self, theta: Array, order: int) -> Expansion:
        curvature = _Curvature(self, theta, order)
        first = self.loss_and_gradient(theta) if curvature.machine else self._summed(curvature.states)
        return Expansion(*first, curvature, curvature.diagonal)


class _Curvature:
    """Products at one θ, which move from NumPy to compiled code once that pays, if `compiled` allows it."""

    def __init__(self, sums: SampleSums, theta: Array, order: int, ahead: float = 0, compiled: bool = True):
        self.sums, self.theta, self.order, self.allowed = sums, theta.copy(), order, compiled
        self.samples = sums.samples(theta)
        self.machine: KeptPass | None = None
        self.charge(1, ahead)

    def charge(self, passes: float, ahead: float = 0) -> bool:
        """Count this many passes, and say whether they will be compiled."""
        if not self.machine and self.allowed:
            job = f"products of order {self.order}"
            if keep := self.sums.compiled(job, CompiledProducts, self.samples, self.order, passes, ahead):
                self.machine = keep(self.theta)
                vars(self).pop("states", None)
        return self.machine is not None

    @functools.cached_property
    @np.errstate(all="ignore")
    def states(self) -> list[Pass]:
        return list(self.sums._passes(self.samples, self.theta, self.order, loss_order=2))

    def __call__(self, columns: Array) -> Array:
        self.charge(columns.size / len(self.theta))
        return (self.machine or multiplier(self.sums.network, self.states, self.order))(columns)

    def diagonal(self) -> Array:
        """By the recursion of Møller's Lemma 6."""
        if self.machine:
            return self.machine.diagonal()
        return np.sum([recursive_diagonal(self.sums.network, s, self.order) for s in self.states], axis=0)
