"""The loss beside its floor and a constant's, so that a gain can be called large or small in any units."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, logit

from symplateau.model import Data, Problem
from symplateau.model.protocols import Objective
from symplateau.model.training import Outputs, ProblemTraining, Training
from symplateau.optimize import Metered
from symplateau.validation import EPS, Array

# The two shares that give "large" and "small" one meaning throughout a diagnosis.
LARGE, SMALL = 0.1, 0.01

_SEARCH_STEPS = 200  # a step can double to any size and halve to rounding within these
_FLAT = 1e-6  # of the gradient at the start of training: about what float32 resolves
# For each convex loss, the output that suits a target best.
_IDEAL: dict[str | None, Callable[[Array], Array]] = {
    **dict.fromkeys(("squared", "absolute", "huber", "binary_cross_entropy_of_probabilities"), np.array),
    **dict.fromkeys(
        ("poisson", "softmax_cross_entropy", "negative_log_likelihood"), lambda t: np.log(np.maximum(t, EPS))
    ),
    "binary_cross_entropy": lambda t: logit(np.clip(t, EPS, 1 - EPS)),
}


@dataclass(frozen=True)
class Levels:
    """The loss at the user's θ, and what it is measured against."""

    loss: float
    penalty: float  # its part of `loss`
    noise: float  # a change of the loss that rounding could explain
    floor: float  # with the best output found for each sample; without outputs, a mere reference
    floor_is_known: bool = False  # whether no outputs can do better
    constant: float | None = None  # the least loss of outputs that ignore the input
    span: float = 0.0  # from the floor to that; to the loss of zero outputs, if a constant fits
    classifies_well: bool = False  # whether 19 samples in 20 get their class
    flat: float = 0.0  # a gradient in the outputs that sums to less than this counts as 0

    @property
    def excess(self) -> float:
        return max(self.loss - self.floor, 0.0)

    def share(self, data_loss: float) -> float:
        """A loss without its penalty, on the scale from the floor (0) to a constant (1); inf without one."""
        return (data_loss - self.floor) / self.span if self.span > 0 else math.inf

    @property
    def unexplained(self) -> float:
        return self.share(self.loss - self.penalty)


def penalty_of(objective: Objective, theta: Array) -> float:
    return float(objective.penalty * theta @ theta / 2)


@np.errstate(all="ignore")
def measure_levels(view: Metered, training: Training | None, theta: Array, outputs: Outputs | None) -> Levels:
    """The floor is known only for a convex loss, or one that cannot be negative: a search proves nothing."""
    objective = view.objective
    loss, penalty = view.loss(theta), penalty_of(objective, theta)
    noise, unfittable = objective.loss_rounding(theta), 0.0
    if training is None and isinstance(objective, Problem):  # a distribution, which its nodes stand for
        nodes = objective.samples(theta)
        if objective.loss_function.source == "squared":  # no function of the inputs fits the labels' noise
            unfittable = objective.scale * nodes.targets.shape[1] * getattr(nodes, "noise", 0) ** 2 / 2
        training = ProblemTraining(objective.with_data(Data(nodes.inputs, nodes.targets, nodes.weights)))
        outputs = training.outputs(theta)
    if training is None or outputs is None:
        return Levels(loss, penalty, noise, floor=min(0.0, 2 * loss))

    values, function = outputs.values, _loss_of_outputs(training)
    targets = targets_like(training, values)
    ideal = _IDEAL.get(training.loss_name, np.array)
    at_zero, slopes = function(np.full(values.shape, 0.5 * ("probabilities" in str(training.loss_name))))
    flat = _FLAT * np.abs(slopes).sum()
    convex = _is_convex(training)
    starts = [] if targets is None else [ideal(targets)]
    searches = [least(function, start, flat) for start in starts + [values] * (not (convex and starts))]
    floor, settled = min(searches)
    floor += unfittable

    def of_constant(row: Array) -> tuple[float, Array]:
        value, gradient = function(np.broadcast_to(row, values.shape))
        return value, gradient.sum(axis=0, keepdims=True)

    mean = (values if targets is None else targets).mean(axis=0, keepdims=True)
    constant = least(of_constant, mean if targets is None else ideal(mean), flat)[0]
    span = constant - floor
    if not span > 100 * EPS * (at_zero - floor):  # the targets are constant
        span = at_zero - floor if math.isfinite(at_zero) else 0.0
    floor = floor if abs(floor) > _FLAT * span else 0.0
    known = (convex and settled) or (floor == 0 and _is_nonnegative(training))
    right = targets is not None and _classifies_well(training.loss_name, values, targets)
    return Levels(loss, penalty, noise, floor, known, constant, max(span, 0.0), right, flat)


def targets_like(training: Training, values: Array) -> Array | None:
    """The targets in the shape of the outputs, with class numbers as rows of zeros and a one."""
    targets = training.targets
    if targets is None:
        return None
    if targets.size == values.size:
        return targets.reshape(values.shape).astype(float)
    for axis in (1, -1) if values.ndim > 1 else ():
        if targets.shape == values.take(0, axis).shape:
            return np.moveaxis(np.equal.outer(np.arange(values.shape[axis]), targets), 0, axis).astype(float)
    return None


def least(
    function: Callable[[Array], tuple[float, Array]],
    point: Array,
    flat: float = 0.0,
    bounds: tuple[float, float] = (-math.inf, math.inf),
) -> tuple[float, bool]:
    """The least value found from `point`, and whether the gradient there sums to under `flat`.

    Each entry has a step of its own, which grows until its slope changes sign (Rprop). That needs no
    curvature, and reaches a best output at infinity.
    """
    point = np.clip(point, *bounds)
    (best, slopes), steps = function(point), np.full(point.shape, LARGE * (np.abs(point).max() or 1.0))
    for _ in range(_SEARCH_STEPS):
        trial = np.clip(point - np.sign(slopes) * steps, *bounds)
        if np.abs(slopes[trial != point]).sum() <= flat:
            return best, math.isfinite(best)
        value, later = function(trial)
        if not math.isfinite(value):
            steps /= 2
            continue
        steps *= np.where(np.sign(later) == np.sign(slopes), 1.5, 0.5)
        point, slopes, best = trial, later, min(best, value)
    return best, False


def _loss_of_outputs(training: Training) -> Callable[[Array], tuple[float, Array]]:
    if training.loss_name != "negative_log_likelihood":
        return training.loss_of

    def of_logits(logits: Array) -> tuple[float, Array]:  # that loss takes log-probabilities alone
        logs = log_softmax(logits, axis=1)
        value, gradient = training.loss_of(logs)
        return value, gradient - np.exp(logs) * gradient.sum(axis=1, keepdims=True)

    return of_logits


def _is_convex(training: Training) -> bool:
    if training.loss_name == "negative_log_likelihood":
        return training.final is not None and training.final.name == "log_softmax"
    if training.loss_name in _IDEAL or not isinstance(training.objective, Problem):
        return training.loss_name in _IDEAL
    from symplateau.symbolic.catalog import y

    loss = training.objective.loss_function
    return loss.smooth and bool(loss.expression.diff(y, 2).factor().is_nonnegative)


def _is_nonnegative(training: Training) -> bool:
    objective = training.objective
    own = isinstance(objective, Problem) and training.loss_name is None
    return own and bool(objective.loss_function.expression.is_nonnegative)


def _classifies_well(loss_name: str | None, values: Array, targets: Array) -> bool:
    if loss_name in ("softmax_cross_entropy", "negative_log_likelihood"):
        return bool((values.argmax(axis=1) == targets.argmax(axis=1)).mean() >= 1 - LARGE / 2)
    binary = {"binary_cross_entropy": 0.0, "binary_cross_entropy_of_probabilities": 0.5}
    if loss_name not in binary:
        return False
    # Each row as a whole: rare labels would otherwise count as learned by a model that never gives them.
    right = ((values > binary[loss_name]) == targets).reshape(len(values), -1).all(axis=1)
    return bool(right.mean() >= 1 - LARGE / 2)
