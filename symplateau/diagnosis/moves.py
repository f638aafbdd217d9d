"""Moves off a plateau. Each is a path with a predicted gain, and counts only by its measured one."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from symplateau import kernels
from symplateau.curvature import UnresolvedSpectrumError, extreme_eigenpairs
from symplateau.diagnosis import regression
from symplateau.diagnosis.case import Case
from symplateau.diagnosis.symmetry import symmetry_of
from symplateau.validation import Array

_OUTSIDE = 1.5  # the λ from which a pair parts outside [0, 1]: as far from an end as the middle is
AGREEMENT = 0.25  # the least share of its predicted gain that a step must deliver, as in a trust region
_HALVINGS = 15  # by then a gain of second order is below a billionth of the first


class Path(NamedTuple):
    """θ(t) = origin + t · direction for t ≤ `longest`, where the data's loss falls by rate · t^power."""

    name: str
    origin: Array
    direction: Array
    rate: float
    power: int = 2
    longest: float = 2.0


class Step(NamedTuple):
    name: str
    theta: Array
    loss: float
    predicted: float | None


def best_step(case: Case, theta: Array, loss: float, paths: Iterable[Path]) -> Step | None:
    """The lowest of the steps that backtracking finds along each path, if any is below `loss`."""
    steps = (step for path in paths if (step := _backtrack(case, theta, loss, path)))
    return min(steps, key=lambda step: step.loss, default=None)


def _backtrack(case: Case, theta: Array, loss: float, path: Path) -> Step | None:
    whole, noise = case.whole, case.levels.noise
    if ((path.direction != 0) | (path.origin != theta))[whole.frozen].any():
        return None
    for length in path.longest / 2.0 ** np.arange(_HALVINGS) if path.rate > 0 or whole.penalty.any() else ():
        trial = path.origin + length * path.direction
        predicted = path.rate * length**path.power - whole.penalty * (trial + theta) @ (trial - theta) / 2
        if noise < AGREEMENT * predicted <= loss - case.levels.floor:
            reached = whole.trial_loss(trial)
            if loss - reached > AGREEMENT * predicted:
                return Step(path.name, trial, reached, float(predicted))
    return None


def splits(case: Case, theta: Array, index: int, pair: tuple[int, int]) -> Iterator[Path]:
    """The ways to part two units whose incoming weights are equal: by H's eigenvectors, and by Theorem 1."""
    layer = case.whole.layers[index]
    (w1, w2), (v1, v2) = layer.incoming[list(pair)], layer.outgoing[list(pair)]
    total = theta[v1] + theta[v2]
    basis = regression.whitening(regression.input_moments(layer, theta))
    case.charge(2)
    if not (basis.size and total.any()):
        return
    share = float(theta[v1] @ total / (total @ total))
    moments = layer.moments(theta, pair[share < 0.5])
    M, smooth = moments.M.value, moments.H is not None and case.whole.smooth
    # A unit's H is proportional to its share.
    H = moments.H.value / max(share, 1 - share) if moments.H and smooth else np.zeros((len(w1), len(w1)))

    def parting(name: str, lam: float, u: Array, z: Array) -> Path:
        origin, direction = theta.copy(), np.zeros_like(theta)
        if lam != share:
            origin[v1], origin[v2] = lam * total, (1 - lam) * total
        direction[w1], direction[w2], direction[v1], direction[v2] = (1 - lam) * u, -lam * u, z, -z
        return Path(name, origin, direction, float(kernels.parting_gain(lam, u, z @ M, H)))

    who, pinned = f"units {pair[0]} and {pair[1]} of {layer.name}", case.whole.frozen[[v1, v2]].any()
    if smooth:
        directions = basis @ np.linalg.eigh(basis.T @ H @ basis)[1][:, [0, -1]]
        for lam in [share] if pinned else [0.5, _OUTSIDE]:
            slide = f"part {who}" if pinned else f"slide {who} to λ = {lam:g}, and part them"
            u = directions[:, int(not 0 < lam < 1)]
            for sign in (1,) if lam == 0.5 else (1, -1):
                yield parting(f"{slide} along an eigenvector of H", lam, sign * u, 0 * total)
    if len(M) > 1 and not pinned:
        left, _, right = np.linalg.svd(M @ basis, full_matrices=False)
        z = -np.linalg.norm(total) / 2 * left[:, 0]
        yield parting(f"part {who} along Theorem 1's direction", share, basis @ right[0], z)


def revivals(
    case: Case, theta: Array, loss: float, index: int, unit: int, twin: int | None
) -> Iterator[Path]:
    """Give a spare unit the best of some random weights. A `twin` first takes over its outgoing ones."""
    layer, origin, direction = case.whole.layers[index], theta.copy(), np.zeros_like(theta)
    outgoing = layer.outgoing[unit]
    seen = case.holdout.seen if case.holdout else case.whole
    new = regression.best_replacement(seen.layers[index], theta, case.whole.frozen, unit, case.rng)
    case.charge(3 + regression.CANDIDATES // len(layer.outgoing))
    if twin is not None:
        origin[layer.outgoing[twin]] += origin[outgoing]
    origin[layer.incoming[unit]], origin[outgoing] = new.incoming, 0
    direction[outgoing] = -new.pull
    np.add.at(direction, new.regressors, np.outer(new.fit, new.pull))
    if rate := float(new.pull @ new.pull):
        name = f"give unit {unit} of {layer.name} new weights that fit the residual"
        # No weight moves by more than two natural units, as on the other paths: a cross entropy would
        # reward far larger ones, on which no usual rate is stable.
        reach = np.abs(direction / case.whole.natural_units(origin)).max()
        yield Path(name, origin, direction, rate, 1, 2 * min((loss - case.levels.floor) / rate, 1 / reach))


def downward_curves(case: Case, theta: Array) -> Iterator[Path]:
    """Both ways along the lowest eigenvector of the Hessian in natural units, as far as it is known."""
    whole = case.whole
    free, direction = whole.free, np.zeros(whole.size)
    units, hessian = whole.natural_units(theta)[free], whole.hessian_operator(theta)
    limits: dict[str, Any] = {"tolerance": max(1e-6, hessian.rounding**0.5), "max_products": case.budget // 2}
    try:
        ends = extreme_eigenpairs(hessian.restricted(free, units), which="lowest", progress=False, **limits)
    except UnresolvedSpectrumError as error:
        ends = error.partial
    direction[free] = units * ends.lowest_vectors[:, 0]
    rate = (whole.penalty * direction @ direction - ends.lowest[0]) / 2
    for sign in (1, -1) if ends.lowest[0] < 0 else ():
        yield Path("follow the Hessian's lowest eigenvector", theta, sign * direction, rate)


def balanced(case: Case, theta: Array) -> Array:
    """θ with the incoming and outgoing norms of each ReLU-like unit in balance; it computes the same.

    Gradient flow keeps that balance. A unit far out of it makes the loss too sharp for the user's rate.
    """
    theta = theta.copy()
    layers = [layer for layer in case.whole.layers if getattr(layer, "interchangeable", True)]
    for layer in layers * len(layers):  # balancing one layer upsets its neighbours
        if degree := symmetry_of(layer.activation).degree:
            incoming, outgoing = (np.linalg.norm(theta[i], axis=1) for i in (layer.incoming, layer.outgoing))
            movable = ~case.whole.frozen[np.hstack([layer.incoming, layer.outgoing])].any(axis=1)
            ratios = np.where(movable & (incoming * outgoing > 0), np.sqrt(degree) * outgoing / incoming, 1)
            theta[layer.incoming] *= ratios[:, None] ** (1 / (1 + degree))
            theta[layer.outgoing] /= ratios[:, None] ** (degree / (1 + degree))
    return theta
