"""Causes in the sizes of the data, of the steps and of the weights."""

import dataclasses
import itertools

import numpy as np

from symplateau.diagnosis.case import Case, data_loss
from symplateau.diagnosis.causes.cause import POOR, Cause, CauseKind, confirmed, standardized
from symplateau.diagnosis.descents import descend_further
from symplateau.diagnosis.levels import LARGE, SMALL
from symplateau.diagnosis.route import TRIAL_STEPS, user_steps
from symplateau.model.training import Training, training_of
from symplateau.validation import Array

# Sums or targets this many times too large, or too small, are out of scale. Data within that, such as the
# digits' pixels of 0 to 16, train well at the usual rates.
OUT_OF_SCALE = 30
_COPES = 1 / 3  # a model that leaves less than this unexplained copes with the scale of its data
_FIRST_STEPS = 10  # a rate that is too high raises the loss within these


def scale(case: Case, training: Training) -> Cause | None:
    if case.levels.unexplained <= _COPES:
        return None
    return _inputs_out_of_scale(case, training) or _targets_out_of_scale(case, training)


def _inputs_out_of_scale(case: Case, training: Training) -> Cause | None:
    inputs, levels = training.inputs, case.levels
    if inputs is None or not training.nonlinearities:
        return None
    if np.abs(inputs).max() < OUT_OF_SCALE and inputs.std(axis=0).max() > 1 / OUT_OF_SCALE:
        return None
    case, training, start = _restart(case, training)
    standard = training.with_inputs(standardized(inputs))

    def rerun(data: Training) -> float:
        whole, holdout = case.metered(data.objective), case.split(data)
        on_data = dataclasses.replace(case, training=data)
        return data_loss(
            holdout.unseen if holdout else whole, descend_further(on_data, whole, holdout, start).theta
        )

    evidence, numbers = "The inputs run from {low} to {high}.", {"low": inputs.min(), "high": inputs.max()}
    # A model may scale its inputs itself, so look at what reaches the first activation.
    case.charge(2)
    raw, scaled = (layers[0] if (layers := t.activity(start)) else None for t in (training, standard))
    if raw is not None and scaled is not None:
        larger = np.median(raw.size) / np.median(scaled.size)
        if (factor := larger if larger > 1 else np.mean(scaled.spread) / np.mean(raw.spread)) > OUT_OF_SCALE:
            effect = "get sums {factor} times too large" if larger > 1 else "vary {factor} times too little"
            evidence += f" At a fresh start the units of {raw.name} {effect}."
            numbers["factor"] = factor
        elif raw.function == training.nonlinearities[0]:
            return None
    if "factor" in numbers and levels.unexplained > 1 - LARGE:
        evidence += " The loss is hardly better than a constant's." * (levels.loss < np.inf)
    else:
        numbers["rerun"] = rerun(standard)
        evidence += " On standardized inputs a short descent from a fresh start reaches a loss of {rerun}."
        if not levels.share(numbers["rerun"]) < levels.unexplained - LARGE:
            return None
        if "factor" not in numbers:  # the gates of an LSTM and attention saturate out of sight
            numbers["control"] = rerun(training)
            evidence += " On yours it reaches {control}."
            if not levels.share(numbers["rerun"]) < levels.share(numbers["control"]) - LARGE:
                return None
    remedy = "Standardize the inputs, to mean 0 and deviation 1, and train from a fresh start."
    return confirmed(CauseKind.SCALE, evidence, remedy, True, **numbers)


def _targets_out_of_scale(case: Case, training: Training) -> Cause | None:
    targets, levels = training.targets, case.levels
    is_regression = training.loss_name in ("squared", "absolute", "huber")
    if targets is None or not is_regression or levels.unexplained < 1 - LARGE:
        return None
    size = float(np.sqrt(np.mean(np.square(targets, dtype=float))))
    _, training, start = _restart(case, training)
    if size < OUT_OF_SCALE or (outputs := training.outputs(start)) is None:
        return None
    if size < OUT_OF_SCALE * (reach := np.sqrt(np.mean(outputs.values**2))):
        return None
    return confirmed(
        CauseKind.SCALE,
        "The targets have a size of {size}, where a fresh model puts out {outputs}, and the loss is hardly "
        "better than a constant's.",
        "Standardize the targets, and scale the predictions back.",
        size=size,
        outputs=reach,
    )


def rate(case: Case, training: Training) -> Cause | None:
    if case.levels.unexplained <= LARGE:
        return None
    return rate_too_high(case, training) or _rate_too_low(case, training) or _blown_up(case, training)


def rate_too_high(case: Case, training: Training) -> Cause | None:
    """Rerun the user's optimizer from a fresh start, at its own rate and at lower ones."""
    optimizer, levels = training.optimizer, case.levels
    if optimizer is None or not optimizer.rate > 0:
        return None
    case, _, start = _restart(case, training)
    whole, steps = case.whole, min(TRIAL_STEPS, case.budget)
    first, early = whole.trial_loss(start), min(_FIRST_STEPS, steps)
    losses = [whole.trial_loss(theta) for theta in user_steps(case, start, early)]
    if len(losses) == early and max(*losses, levels.loss) <= first:
        return None
    own = _loss_after(case, start, steps)
    for factor in (0.1, 0.01, 0.001) if levels.share(own) > LARGE else ():
        lower = _loss_after(case, start, steps, factor)
        if lower < min(first, (own + levels.floor) / 2, levels.loss - LARGE * levels.span):
            return confirmed(
                CauseKind.RATE,
                f"From a fresh start, {steps} steps of {optimizer.name} at your rate of {{rate}} end at a "
                "loss of {loss}, and at {lower_rate} they reach {lower_loss}.",
                f"Train from a fresh start at a learning rate of {factor * optimizer.rate:.2g}, or less.",
                rate=optimizer.rate,
                loss=own,
                lower_rate=factor * optimizer.rate,
                lower_loss=lower,
            )
    return None


def _rate_too_low(case: Case, training: Training) -> Cause | None:
    optimizer, levels, steps = training.optimizer, case.levels, min(TRIAL_STEPS, case.budget)
    if optimizer is None or not optimizer.rate > 0 or levels.unexplained < POOR:
        return None

    def unseen_gain(factor: float) -> float:
        """A higher rate also lowers the loss of a finished run on noisy data, by memorizing them."""
        if (holdout := case.holdout) is None:
            return levels.loss - _loss_after(case, case.theta, steps, factor)
        seen = dataclasses.replace(case, training=training_of(holdout.seen.objective))
        end = _end_of_run(seen, case.theta, steps, factor)
        return (
            -np.inf if end is None else data_loss(holdout.unseen, case.theta) - data_loss(holdout.unseen, end)
        )

    early = min(_FIRST_STEPS, steps)
    own = (levels.loss - _loss_after(case, case.theta, early)) / levels.excess / early
    # A higher rate is tried only if a step at it should take off under 1%. For the first, that is a pace at
    # which halving the loss would take 50,000 steps.
    for factor in (1e3, 1e4, 1e5):
        if abs(own) < SMALL / factor and (higher := unseen_gain(factor) / levels.excess) >= LARGE:
            break
    else:
        return None
    return confirmed(
        CauseKind.RATE,
        f"A step of {optimizer.name} at your rate of {{rate}} takes off {{pace}} of the loss, but {steps} "
        "steps at {higher_rate} take off {gain%}.",
        "Raise the learning rate, a hundredfold or more.",
        rate=optimizer.rate,
        pace=own,
        higher_rate=factor * optimizer.rate,
        gain=higher,
    )


def _blown_up(case: Case, training: Training) -> Cause | None:
    """Without a rerun to show it: weights far larger than at a start, and a loss that is not at rest."""
    levels = case.levels
    if levels.unexplained < POOR or not training.nonlinearities:
        return None
    _, as_trained, start = _restart(case, training)
    if np.linalg.norm(case.theta - start) < 2 * np.linalg.norm(start):  # as far as two fresh starts are apart
        return None
    case.charge()
    pairs = zip(case.activity, as_trained.activity(start), strict=True)
    growths = [np.median(now.size) / np.median(then.size) for now, then in pairs]
    if not (growth := max(growths, default=0)) > OUT_OF_SCALE:
        return None
    layer = case.activity[np.argmax(growths)]
    # Patient descent also ends in large weights, but at rest, and never above a constant's loss.
    if levels.unexplained < 1 + SMALL:
        enough = LARGE * levels.excess
        if descend_further(case, case.whole, None, case.theta, enough, _FIRST_STEPS).gain < enough:
            return None
    evidence = f"The sums of {layer.name} are {{growth}} times those of a fresh start, and the fit is poor."
    if training.optimizer is not None:  # then its rate has passed the reruns
        remedy = "Start from smaller weights, such as the library's default ones."
        return confirmed(CauseKind.SCALE, evidence, remedy, growth=growth)
    remedy = "Start afresh with a lower learning rate, or smaller weights; pass `optimizer` to test which."
    return confirmed(CauseKind.RATE, evidence, remedy, growth=growth)


def dead(case: Case, training: Training) -> Cause | None:
    if (cause := _final_is_off(case, training)) is not None or case.levels.unexplained <= POOR:
        return cause
    whole, outputs = case.whole, case.outputs
    stuck = np.mean((whole.gradient(case.theta) == whole.penalty * case.theta)[~whole.frozen])
    is_constant = outputs is not None and np.allclose(outputs.values, outputs.values[:1], atol=0)
    if not (stuck >= POOR or is_constant):  # other paths, such as residual ones, carry the model
        return None
    # A layer with no slope passes nothing back, and one with no sums passes nothing on.
    off = [(layer, int(np.sum((layer.slope == 0) | (layer.size == 0)))) for layer in case.activity]
    off = [(layer, count) for layer, count in off if count >= (1 - LARGE) * len(layer.slope)]
    if not off:
        return None
    counts = "; ".join(f"{layer.name}: {count} of {len(layer.slope)} units" for layer, count in off)
    at_zero = not off[0][0].size.any()
    return confirmed(
        CauseKind.DEAD,
        f"Whole layers are off for every sample ({counts}), and {{stuck%}} of the parameters get no "
        "gradient from the data." + " The weights are zero." * at_zero,
        "Start from random weights."
        if at_zero
        else "Give the units new weights, lower the rate, or use LeakyReLU.",
        blocks=at_zero and not off[0][0].slope.any(),
        stuck=stuck,
    )


def _final_is_off(case: Case, training: Training) -> Cause | None:
    outputs = case.outputs
    if outputs is None or training.final is None or training.final.name != "relu":
        return None
    off = ~outputs.values.reshape(len(outputs.values), -1).any(axis=0)
    # An output that should be 0 may be off. The others hold the loss up, as lifting them shows.
    slopes = training.loss_of(outputs.values)[1].reshape(len(outputs.values), -1)
    if np.sum(np.minimum(slopes[:, off], 0) ** 2) <= POOR * np.sum(slopes**2):
        return None
    return confirmed(
        CauseKind.DEAD,
        f"The final ReLU is off for every sample in {off.sum()} of {off.size} outputs, where the loss asks "
        "for more, so no gradient passes it.",
        "Remove the final ReLU, or use Softplus in its place.",
        outputs_off=off.sum(),
    )


def _loss_after(case: Case, theta: Array, steps: int, rate_factor: float = 1.0) -> float:
    """After some steps of the user's optimizer; inf if they overflow."""
    end = _end_of_run(case, theta, steps, rate_factor)
    return np.inf if end is None else case.whole.trial_loss(end)


def _end_of_run(case: Case, theta: Array, steps: int, rate_factor: float) -> Array | None:
    return next(itertools.islice(user_steps(case, theta, steps, rate_factor), steps - 1, None), None)


def _restart(case: Case, training: Training) -> tuple[Case, Training, Array]:
    """Fresh weights, and the case and the training for them: the old running statistics do not suit them."""
    start = np.where(case.whole.frozen, case.theta, training.initial(int(case.rng.integers(2**31))))
    training = training.as_trained()
    return (
        dataclasses.replace(case, whole=case.metered(training.objective), training=training),
        training,
        start,
    )
