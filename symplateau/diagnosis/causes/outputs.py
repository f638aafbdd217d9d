"""Causes in what the model can put out, and in what the loss makes of it."""

import numpy as np
from scipy.special import fdtrc, logsumexp

from symplateau.diagnosis.case import Case
from symplateau.diagnosis.causes.cause import POOR, Cause, CauseKind, confirmed, standardized
from symplateau.diagnosis.descents import descend_further
from symplateau.diagnosis.levels import LARGE, SMALL, least, targets_like
from symplateau.model.training import Training
from symplateau.validation import Array

_ROUNDING = 1e-4  # relative: well above that of a sum in float32, and far below any real difference
_FEATURES = 64  # random nonlinear ones, to test a residual with
_SIGNIFICANCE = 1e-4  # of that test, so that chance adds nothing visible to the rate of false alarms


def shape(case: Case, training: Training) -> Cause | None:
    shapes = training.broadcast()
    return shapes and confirmed(
        CauseKind.SHAPE,
        f"Outputs of shape {shapes[0]} are broadcast against targets of shape {shapes[1]}. The loss is the "
        "same however the targets are ordered, so the best output is a constant.",
        "Give both the same shape, for example with `output.squeeze(-1)` or `y[:, None]`. If your "
        "training loop does so already, import the model again with the loss as the loop has it.",
    )


def softmax(case: Case, training: Training) -> Cause | None:
    outputs = case.outputs
    if outputs is None:
        return None
    values, loss = outputs.values, case.levels.loss - case.levels.penalty
    if training.loss_name == "negative_log_likelihood" and values.ndim > 1:
        if min(np.abs(logsumexp(values, axis=axis)).max() for axis in (1, -1)) < SMALL:
            return None
        evidence = (
            "The loss, now {loss}, takes log-probabilities, but the outputs' exponentials do not sum to 1."
        )
        return confirmed(CauseKind.SOFTMAX, evidence, "End the model with LogSoftmax alone.", loss=loss)
    if training.final is None or training.final.name != "softmax":
        return None
    if values.shape[1:] == (1,) and (values == 1).all():
        evidence = "The model ends in a softmax of a single output, which is 1 for every sample."
        return confirmed(CauseKind.SOFTMAX, evidence, "Use a sigmoid, or one output for each class.")
    # Only a loss with a softmax of its own ignores a common shift of the outputs.
    if not np.isclose(training.loss_of(values + 1)[0], training.loss_of(values)[0], _ROUNDING, atol=0):
        return None
    targets = targets_like(training, values)
    return confirmed(
        CauseKind.SOFTMAX,
        "The model ends in a softmax, and the loss applies another. Even perfect probabilities give a "
        "loss of {least}.",
        "Remove the model's softmax, and hand the loss its logits.",
        least=least(training.loss_of, values if targets is None else targets, bounds=(0, 1))[0],
    )


def output_range(case: Case, training: Training) -> Cause | None:
    final, levels, outputs = training.final, case.levels, case.outputs
    if final is None or outputs is None or final.name == "log_softmax":
        return None
    targets = targets_like(training, outputs.values)
    start = outputs.values if targets is None else targets
    reachable, settled = least(training.loss_of, start, case.levels.flat, (final.low, final.high))
    if not settled or reachable - levels.floor <= max(LARGE * levels.excess, SMALL * levels.span):
        return None
    return confirmed(
        CauseKind.RANGE,
        f"The final {final.name} keeps the outputs from {final.low:g} to {final.high:g}, but the loss asks "
        "for others. Within that range the least loss is {reachable}; without it, {floor}.",
        f"Remove the final {final.name}, or bring the targets into its range.",
        reachable=reachable,
        floor=levels.floor,
    )


def linear(case: Case, training: Training) -> Cause | None:
    """An affine model is at fault only if the data are not affine."""
    inputs, levels = training.inputs, case.levels
    if training.nonlinearities or inputs is None or case.outputs is None:
        return None
    theta = descend_further(case, case.whole, None, case.theta).theta
    outputs = training.outputs(theta)
    assert outputs is not None
    loss, slopes = training.loss_of(outputs.values)
    if not SMALL < levels.share(loss) < np.inf:
        return None
    # What a wider affine model could fit, as past a bottleneck, does not count.
    affine = _basis(np.c_[np.ones(len(inputs)), inputs])
    slopes = slopes.reshape(len(inputs), -1)
    residual = slopes - affine @ (affine.T @ slopes)
    if np.sum(residual**2) <= POOR * np.sum(slopes**2):
        return None
    start = "The model is an affine function of its inputs, as it has no hidden activation."
    remedy = "Put an activation, such as ReLU or tanh, between its layers."
    share = _nonlinear_share(inputs, affine, residual, case.rng)
    if share > 2 * LARGE:
        evidence = f"{start} Nonlinear features of the inputs fit {{share%}} of what it leaves."
        return confirmed(CauseKind.LINEAR, evidence, remedy, share=share)
    has_hidden_layer = case.whole.size > (inputs.shape[1] + 1) * slopes.shape[1]
    if levels.share(loss) > 1 - LARGE and (has_hidden_layer or not _feature_count(affine)):
        evidence = f"{start} Descent ends at a loss of {{loss}}, and a constant has {{constant}}."
        return confirmed(CauseKind.LINEAR, evidence, remedy, loss=loss, constant=levels.constant or 0)
    return None


def _nonlinear_share(inputs: Array, affine: Array, residual: Array, rng: np.random.Generator) -> float:
    """The share of the residual that random features fit beyond chance; 0 unless an F test confirms it."""
    (samples, rank), count = affine.shape, _feature_count(affine)
    if count < 1:
        return 0.0
    # Not whitened: that would drown a few strong directions of the inputs in their many faint ones.
    sums = standardized(standardized(inputs) @ rng.standard_normal((inputs.shape[1], count)))
    features = np.cos(sums * rng.uniform(0.5, 3, count) + rng.uniform(0, 2 * np.pi, count))
    features = _basis(features - affine @ (affine.T @ features))
    fitted, count = np.sum((features.T @ residual) ** 2) / np.sum(residual**2), features.shape[1]
    # What they would fit of the same residuals with random signs: more if outlying inputs have large ones.
    chance = np.sum(features**2, axis=1) @ np.sum(residual**2, axis=1) / np.sum(residual**2)
    chance *= samples / (samples - rank)
    ratio = fitted / chance * (1 - chance) / max(1 - fitted, 0)
    if not fdtrc(count, samples - rank - count, ratio) < _SIGNIFICANCE:
        return 0.0
    return float((fitted - chance) / (1 - chance))


def _feature_count(affine: Array) -> int:
    return min(_FEATURES, (len(affine) - affine.shape[1]) // 4)


def _basis(columns: Array) -> Array:
    sizes = np.linalg.norm(columns, axis=0)
    left, values, _ = np.linalg.svd(columns / np.where(sizes > 0, sizes, 1), full_matrices=False)
    return left[:, values > _ROUNDING**2 * values[0]]


def floor(case: Case, training: Training) -> Cause | None:
    levels = case.levels
    loss = levels.loss - levels.penalty
    if not (levels.floor_is_known and levels.floor > max(POOR * loss, SMALL * levels.span)):
        return None
    # A model that is worse than a constant has other troubles, and nobody expects a Poisson loss of zero.
    if levels.unexplained > 1 + LARGE or training.loss_name == "poisson":
        return None
    return confirmed(
        CauseKind.FLOOR,
        "Perfect outputs for these targets have a loss of {floor}, which is {share%} of the present one; "
        "only {excess} is left to gain.",
        "Do not wait for zero: judge training by the loss above that floor.",
        blocks=False,
        floor=levels.floor,
        share=levels.floor / loss,
        excess=loss - levels.floor,
    )
