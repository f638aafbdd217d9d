"""Moves off a plateau. Each is a path with a predicted gain, and counts only by its measured one."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from symplateau.curvature import SymmetricOperator, UnresolvedSpectrumError, extreme_eigenpairs
from symplateau.diagnosis.metering import Metered
from symplateau.diagnosis.verdicts import matrices
from symplateau.validation import Array

_OUTSIDE = 1.5  # the λ from which a pair parts outside [0, 1]
_AGREEMENT = 0.25  # the least share of its predicted gain that a step must deliver
_HALVINGS = 14
_CANDIDATES = 32
_MAX_REGRESSORS = 256
_RIDGE = 1e-3


@dataclass(frozen=True, eq=False)
class Escape:
    """`theta`, with its `loss`. Polishing lowered the loss by `polish_gain`, and then `moves` did.

    `predicted_gain` and `measured_gain` are those of the moves; there is no prediction if a unit was
    replaced. `cost` is in gradient evaluations, and includes the diagnosis.
    """

    theta: Array = field(repr=False)
    loss: float
    moves: tuple[str, ...]
    predicted_gain: float | None
    measured_gain: float
    polish_gain: float
    cost: float


class Path(NamedTuple):
    """θ(t) = origin + t · direction, where the data's loss should fall by rate · t^power."""

    name: str
    origin: Array
    direction: Array
    rate: float
    power: int


class Step(NamedTuple):
    name: str
    theta: Array
    loss: float
    predicted: float | None


def best_step(
    problem: Metered, theta: Array, loss: float, paths: Iterable[Path], noise: float
) -> Step | None:
    """The lowest of the steps that backtracking finds along each path, if any is below `loss`."""
    steps = [step for path in paths if (step := _backtrack(problem, theta, loss, path, noise))]
    return min(steps, key=lambda step: step.loss, default=None)


def _backtrack(problem: Metered, theta: Array, loss: float, path: Path, noise: float) -> Step | None:
    for length in 2.0 ** -np.arange(-1, _HALVINGS):
        trial = path.origin + length * path.direction
        predicted = path.rate * length**path.power - problem.penalty * (trial + theta) @ (trial - theta) / 2
        if predicted > noise:
            reached = problem.trial_loss(trial)
            if loss - reached > max(_AGREEMENT * predicted, noise):
                return Step(path.name, trial, reached, float(predicted))
    return None


def splits(problem: Metered, theta: Array, layer: int, pair: tuple[int, int]) -> Iterator[Path]:
    """The ways to part two units whose weights are equal: by H's eigenvectors, and by Theorem 1."""
    (w1, v1), (w2, v2) = (problem.network.unit_indices(layer, unit) for unit in pair)
    H, M = matrices(problem, theta, layer, pair[0])
    basis, total = _whitening(problem, theta, layer), theta[v1] + theta[v2]
    who = f"units {pair[0]} and {pair[1]} of layer {layer}"
    if H is not None and basis.size:
        values, vectors = np.linalg.eigh(basis.T @ (2 * H) @ basis)  # each unit has half of the pair's H
        for lam, end, sign in ((0.5, 0, 1), (_OUTSIDE, -1, 1), (_OUTSIDE, -1, -1)):
            origin, direction, u = theta.copy(), np.zeros_like(theta), sign * basis @ vectors[:, end]
            origin[v1], origin[v2] = lam * total, (1 - lam) * total
            direction[w1], direction[w2] = (1 - lam) * u, -lam * u
            name = f"slide {who} to λ = {lam:g}, and part them along an eigenvector of H"
            yield Path(name, origin, direction, -lam * (1 - lam) * values[end] / 2, 2)
    if len(M) > 1 and basis.size:
        left, values, right = np.linalg.svd(M @ basis, full_matrices=False)
        u, direction = basis @ right[0], np.zeros_like(theta)
        size = np.linalg.norm(total) / 2
        direction[w1], direction[w2] = u / 2, -u / 2
        direction[v1], direction[v2] = -size * left[:, 0], size * left[:, 0]
        rate = size * values[0] - (0 if H is None else u @ H @ u / 4)
        yield Path(f"part {who} along Theorem 1's direction", theta, direction, rate, 2)


def revivals(
    problem: Metered, theta: Array, layer: int, unit: int, twin: int | None, rng: np.random.Generator
) -> Iterator[Path]:
    """Give a spare unit the best of some random weights. A `twin` first takes over its outgoing ones."""
    network, origin = problem.network, theta.copy()
    incoming, outgoing = network.unit_indices(layer, unit)
    if twin is not None:
        origin[network.unit_indices(layer, twin)[1]] += origin[outgoing]
    origin[outgoing] = 0
    candidates = _candidates(problem, theta, layer, rng)
    pulls, fits, spreads = _novelty(problem, theta, layer, unit, candidates)
    best = np.argmax(np.linalg.norm(pulls, axis=0) / spreads)
    if not (pull := np.linalg.norm(pulls[:, best])):
        return
    origin[incoming], direction = candidates[best], np.zeros_like(theta)
    size = 1.0 if layer + 1 < len(network.activations) else _output_size(problem)
    change = -pulls[:, best] / pull * size / spreads[best]
    network.unpack(direction)[layer + 1][:] = -np.outer(change, fits[:, best])
    direction[outgoing] = change
    name = f"give unit {unit} of layer {layer} new weights that fit the residual"
    yield Path(name, origin, direction, pull * size / spreads[best], 1)


def removals(problem: Metered, theta: Array) -> Iterator[tuple[int, int, Array]]:
    """A layer, a unit, and θ with that unit's work left to the others; the least missed unit first."""
    network, matrices = problem.network, problem.network.unpack(theta)
    inverses: dict[int, Array] = {}
    losses: dict[tuple[int, int], float] = {}
    for layer, bias in enumerate(network.biases[1:]):
        if network.sizes[layer + 1] > _MAX_REGRESSORS:
            continue
        moments, following = _moments(problem, theta, layer + 1), matrices[layer + 1]
        inverses[layer] = np.linalg.inv(_ridged(moments))
        # 1 / inverse[j, j] is the mean square of what a regression on the other columns leaves of column j.
        missed = np.sum(following**2, axis=0) / np.diag(inverses[layer])
        total = np.sum(following @ moments * following) or 1.0
        losses |= {(layer, unit): share for unit, share in enumerate(missed[bias:] / total)}
    for layer, unit in sorted(losses, key=losses.__getitem__):
        without, column = theta.copy(), network.biases[layer + 1] + unit
        following, row = network.unpack(without)[layer + 1], inverses[layer][column]
        following -= np.outer(following[:, column], row / row[column])
        yield layer, unit, without


def downward_curves(problem: Metered, theta: Array) -> Iterator[Path]:
    """Both ways along the lowest eigenvector of the Hessian in natural units, as far as it is known."""
    units, hessian = problem.natural_units(theta), problem.hessian_operator(theta, compiled=False)
    scaled = SymmetricOperator(problem.size, lambda x: (units * (hessian @ (units * x.T).T).T).T)
    try:
        ends = extreme_eigenpairs(scaled, tolerance=1e-6, max_products=problem.budget // 2, progress=False)
    except UnresolvedSpectrumError as error:
        ends = error.partial
    problem.meter.cost += 2 * hessian.products
    direction = units * ends.lowest_vectors[:, 0]
    rate = (problem.penalty * direction @ direction - ends.lowest[0]) / 2
    for sign in (1, -1) if ends.lowest[0] < 0 else ():
        yield Path("follow the Hessian's lowest eigenvector", theta, sign * direction, rate, 2)


def _moments(problem: Metered, theta: Array, layer: int) -> Array:
    """E[x xᵀ] of a layer's inputs."""
    terms = ((s.inputs[layer] * s.weights) @ s.inputs[layer].T for s in problem.passes(theta, 0))
    return sum(terms, np.zeros(())) / problem.scale


def _ridged(moments: Array) -> Array:
    """A ridge keeps a regression's weights moderate where one column is nearly a sum of the others."""
    return moments + np.diag(_RIDGE * np.diag(moments) + np.finfo(float).tiny ** 0.5)


def _whitening(problem: Metered, theta: Array, layer: int) -> Array:
    """Columns u that change a unit's sum u·x by 1 in the mean square, and are uncorrelated."""
    moments = _moments(problem, theta, layer)
    sizes = np.sqrt(np.diag(moments))
    sizes = np.where(sizes > 0, sizes, 1.0)
    values, vectors = np.linalg.eigh(moments / np.outer(sizes, sizes))
    kept = values > 1e-10 * values[-1]
    return vectors[:, kept] / np.sqrt(values[kept]) / sizes[:, None]


def _candidates(problem: Metered, theta: Array, layer: int, rng: np.random.Generator) -> Array:
    """Random incoming weights, whose sums have a spread of about 1.5 and cross zero among the data."""
    first, second = np.zeros((2, problem.network.shapes[layer][1]))
    for state in problem.passes(theta, 0):
        first += state.inputs[layer] @ state.weights / problem.scale
        second += state.inputs[layer] ** 2 @ state.weights / problem.scale
    has_bias = problem.network.biases[layer]
    variances = second - has_bias * first**2
    varying = variances > 1e-12 * second
    weights = 1.5 * rng.standard_normal((_CANDIDATES, len(first))) * varying
    weights /= np.sqrt(np.where(varying, variances, 1.0) * max(1, varying.sum()))
    if has_bias:
        weights[:, 0] = rng.standard_normal(_CANDIDATES) - weights @ first
    return weights


def _novelty(
    problem: Metered, theta: Array, layer: int, unit: int, candidates: Array
) -> tuple[Array, Array, Array]:
    """Of the part of each candidate's output that the layer's other units cannot supply: the gradient of
    the loss in its outgoing weights, the coefficients of the other units, and its spread."""
    network = problem.network
    columns = network.shapes[layer + 1][1]
    others = np.delete(np.arange(columns), network.biases[layer + 1] + unit)[:_MAX_REGRESSORS]
    moments, pulls, count = np.zeros(()), np.zeros(()), len(others)
    for state in problem.passes(theta, 1):
        (outputs,) = network.activations[layer].jet(candidates @ state.inputs[layer], 0)
        features = np.vstack([state.inputs[layer + 1][others], np.nan_to_num(outputs)])
        moments = moments + features * (state.weights / problem.scale) @ features.T
        pulls = pulls + state.deltas[layer + 1] @ features.T
    problem.meter.cost += math.ceil(_CANDIDATES / network.sizes[layer + 1])
    moments, fits = _ridged(moments), np.zeros((columns, len(candidates)))
    fits[others] = np.linalg.solve(moments[:count, :count], moments[:count, count:])
    spreads = np.sqrt(np.diag(moments[count:, count:] - moments[count:, :count] @ fits[others]))
    return pulls[:, count:] - pulls[:, :count] @ fits[others], fits, spreads


def _output_size(problem: Metered) -> float:
    """A change of the outputs that is large for this loss."""
    return float(np.sqrt(np.sum(problem.data.weights @ problem.data.targets**2))) or 1.0
