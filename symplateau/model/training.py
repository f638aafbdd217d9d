"""How a model is trained: its samples, what its loss is given, and its optimizer.

An `Objective` is only a function of θ. To name the cause of a stall takes more, which `training_of` gives.
"""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from symplateau.errors import InputError, NonFiniteError
from symplateau.model.data import Data
from symplateau.model.nonlinearities import Activation, Loss
from symplateau.model.problem import Problem
from symplateau.model.protocols import Objective
from symplateau.validation import Array

Evaluate = Callable[[Array], tuple[float, Array]]  # θ ↦ the loss and the gradient on a batch


class FinalActivation(NamedTuple):
    """A function after the last layer, such as "logistic", "relu" or "softmax", and its range."""

    name: str
    low: float
    high: float


class Outputs(NamedTuple):
    """A model's outputs, with samples along the first axis."""

    values: Array  # as the loss gets them
    sums: Array  # before the final activation; the same if there is none


class Activity(NamedTuple):
    """What the units or channels of one hidden activation do on the data. Each array is (units,)."""

    name: str
    function: str
    size: Array  # the root mean square of the sums that enter it
    slope: Array  # that of φ'; exactly 0 for a unit that passes no gradient
    spread: Array  # the standard deviation of φ


@dataclass(frozen=True, eq=False)
class Optimizer(ABC):
    """The user's optimizer as it was at the import.

    Attributes
    ----------
    name : str
    rate : float
        The learning rate; the largest, if there are several. NaN if it has none.
    batch_size : int or None
        None if every step sees all the samples, or if their number is not known.
    """

    name: str
    rate: float
    batch_size: int | None

    @abstractmethod
    def steps(
        self, theta: Array, batches: Iterator[Evaluate], rate_factor: float, resume: bool
    ) -> Iterator[Array]:
        """θ after each step, on a copy of the optimizer."""


class Training(ABC):
    """What is known of an objective's training. Nothing here changes the user's model or optimizer.

    Attributes
    ----------
    objective : Objective
    optimizer : Optimizer or None
    count : int
        The number of samples.
    loss_name : str or None
        "squared", "absolute", "huber", "poisson", "binary_cross_entropy" or "softmax_cross_entropy" (both
        of logits), "binary_cross_entropy_of_probabilities", "negative_log_likelihood", or None for another.
    final : FinalActivation or None
    nonlinearities : tuple of str
        The operations before `final` that are not known to be linear. With none the model is affine.
    unexamined : tuple of str
        A line for each part of the model that is not among the objective's `layers`.
    """

    objective: Any
    optimizer: Optimizer | None
    count: int
    loss_name: str | None
    final: FinalActivation | None
    nonlinearities: tuple[str, ...]
    unexamined: tuple[str, ...]

    @property
    @abstractmethod
    def inputs(self) -> Array | None:
        """The inputs as a table (samples, features); None unless they are one array of real numbers."""

    @property
    @abstractmethod
    def targets(self) -> Array | None:
        """The targets in the shape that the loss gets; None unless they are one array."""

    @abstractmethod
    def outputs(self, theta: Array) -> Outputs | None:
        """The outputs on all samples; None unless they are one array of moderate size."""

    @abstractmethod
    def loss_of(self, values: Array) -> tuple[float, Array]:
        """The loss without its penalty if the outputs were `values`, and its gradient in them.

        Outside the loss's domain it is inf, with a gradient of 0.
        """

    @abstractmethod
    def activity(self, theta: Array) -> list[Activity]:
        """Every hidden activation, whether or not it belongs to one of the objective's `layers`."""

    @abstractmethod
    def subset(self, rows: Array) -> "Training":
        """The same on the samples with these indices. Its loss estimates the whole loss."""

    @abstractmethod
    def on(self, X: Any, y: Any = None) -> "Training":
        """The same on other data, given as they were to the importer."""

    @abstractmethod
    def with_inputs(self, inputs: Array) -> "Training":
        """The same with another table in place of `inputs`."""

    @abstractmethod
    def initial(self, seed: int = 0) -> Array:
        """A fresh random θ, as at the start of training."""

    @property
    def has_dropout(self) -> bool:
        """Whether the model draws random numbers in training: dropout, or any other noise."""
        return False

    def as_trained(self) -> "Training":
        """The same with each batch's own statistics in batch normalization."""
        return self

    def with_dropout(self, draws: int, seed: int) -> "Training":
        """The same as it runs in training, on `draws` copies of each sample with random draws of their own.

        The draws are fixed by `seed`.
        """
        return self

    def broadcast(self) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
        """The shapes of a batch's outputs and targets, if the loss compares every one with every other."""
        return None

    def run(
        self, theta: Array, steps: int, *, rate_factor: float = 1.0, resume: bool = True, seed: int = 0
    ) -> Iterator[Array]:
        """θ after each of up to `steps` steps of the user's optimizer. It ends early if it overflows.

        Parameters
        ----------
        theta : ndarray, (size,)
        steps : int
        rate_factor : float
            Multiplies every learning rate.
        resume : bool
            Whether to go on with the optimizer's momenta, as the user would, or to start without.
        seed : int
            For the order of the samples.
        """
        if self.optimizer is None:
            raise InputError("The optimizer is not known; pass `optimizer` to the importer.")
        batches = self._batches(self.optimizer.batch_size or self.count, np.random.default_rng(seed))
        points = self.optimizer.steps(theta, batches, rate_factor, resume)
        try:
            for _, point in zip(range(steps), points, strict=False):
                if not np.isfinite(point).all():
                    return
                yield point
        except NonFiniteError:
            return

    def _batches(self, size: int, rng: np.random.Generator) -> Iterator[Evaluate]:
        while size >= self.count:
            yield self.objective.loss_and_gradient
        while True:
            for rows in np.split(rng.permutation(self.count), range(size, self.count, size)):
                yield self.subset(rows).objective.loss_and_gradient


def training_of(objective: Objective) -> Training | None:
    """What is known of the training of an imported model or a `Problem`; None if it has no samples."""
    if hasattr(objective, "training"):
        return objective.training
    if isinstance(objective, Problem) and type(objective.data) is Data:
        return ProblemTraining(objective)
    return None


@dataclass(eq=False)
class ProblemTraining(Training):
    """The training of a `Problem` on samples.

    A `Network` ends linearly. If the model has the final activation `link` under the squared loss, the
    problem's loss holds both. `encode` turns data as the user holds them into `Data`. If the model has
    dropout, which a `Network` lacks, `original` is its training.
    """

    objective: Problem
    optimizer: Optimizer | None = None
    final: FinalActivation | None = None
    link: Activation | None = None
    encode: Callable[[Any, Any], Data] = Data
    original: Training | None = None

    def __post_init__(self) -> None:
        self._data, self._network = self.objective.data, self.objective.network
        self._loss = self.objective.loss_function if self.link is None else Loss.of("squared")
        self.count, self.unexamined = len(self._data), ()
        self.loss_name = self._loss.source if isinstance(self._loss.source, str) else None
        self.nonlinearities = tuple(f.name for f in self._network.activations if f.name != "identity")

    @property
    def inputs(self) -> Array:
        return self._data.inputs

    @property
    def targets(self) -> Array:
        return self._data.targets

    @np.errstate(all="ignore")
    def outputs(self, theta: Array) -> Outputs:
        sums = self._network.predict(theta, self.inputs)
        return Outputs(sums if self.link is None else self.link.jet(sums, 0)[0], sums)

    @np.errstate(all="ignore")
    def loss_of(self, values: Array) -> tuple[float, Array]:
        losses = self._loss.evaluate(np.asarray(values, float).T, self.targets.T, 1)
        weights = self.objective.scale * self._data.weights
        assert losses.slope is not None
        loss = float(losses.value @ weights)
        return (loss, (losses.slope * weights).T) if math.isfinite(loss) else (math.inf, 0 * values)

    @np.errstate(all="ignore")
    def activity(self, theta: Array) -> list[Activity]:
        network, weights, found = self._network, self._data.weights, []
        _, sums, jets = network.forward(network.unpack(theta), self.inputs.T, 1)
        for index, (function, (value, slope)) in enumerate(zip(network.activations, jets, strict=True)):
            terms = sums[index], slope, value - (value @ weights)[:, None]
            found.append(Activity(f"layer {index}", function.name, *(np.sqrt(t**2 @ weights) for t in terms)))
        return found

    def subset(self, rows: Array) -> "ProblemTraining":
        weights = self._data.weights[rows]
        if not weights.any():  # such a batch teaches nothing, so take one that does
            return self.subset(np.flatnonzero(self._data.weights)[: len(rows)])
        return self._with(Data(self.inputs[rows], self.targets[rows], weights))

    def on(self, X: Any, y: Any = None) -> "ProblemTraining":
        return self._with(X if isinstance(X, Data) else self.encode(X, y))

    def with_inputs(self, inputs: Array) -> "ProblemTraining":
        return self._with(Data(inputs, self.targets, self._data.weights))

    def initial(self, seed: int = 0) -> Array:
        return self._network.initialize(seed)

    @property
    def has_dropout(self) -> bool:
        return self.original is not None

    def with_dropout(self, draws: int, seed: int) -> Training:
        return self.original.with_dropout(draws, seed) if self.original else self

    def _with(self, data: Data) -> "ProblemTraining":
        other = dataclasses.replace(self, objective=self.objective.with_data(data), original=None)
        vars(other.objective)["training"] = other
        return other
