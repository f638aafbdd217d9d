"""The loss and its derivatives on a ball of θ, with every error inside the radii."""

import math
from typing import Any

import numpy as np
from flint import arb, fmpq, fmpq_mat

from symplateau import validation
from symplateau.errors import AssumptionError, LimitError
from symplateau.model import Problem
from symplateau.model.ball_sums import BallSums, Terms, backpropagated
from symplateau.model.data import GaussianData
from symplateau.plateau.shares import split_unit
from symplateau.proof.cubature import MAX_NODES, gaussian_rule
from symplateau.proof.inertia import eigenvalue_signs
from symplateau.series.balls import Balls
from symplateau.series.domains import FLOATS
from symplateau.validation import Array

MAX_PARAMETERS = 300
MAX_WORK = 1e8  # products of balls in one Hessian: about half a minute
_UNIT_WORK = 30  # products that take as long as a unit's functions
_PAIR_WORK = 300  # likewise for the closed forms of a pair of units
_ORTHANT_WORK = 5_000  # and with biases, where they hold an integral
_PRODUCT_DIGITS = 33  # they hold a product of two floats exactly, so that a determinant of 0 stays 0
_NEIGHBOURHOOD = 0.01  # in natural units: one rule serves every θ this near, and its bounds stay tight


class Enclosure:
    """Evaluates a problem in `domain`. `unit` is a layer and a unit, if H and M are wanted.

    Its subclasses supply the data's part: `enclosure_for` picks the one for a problem.
    """

    def __init__(self, problem: Problem, unit: tuple[int, int] | None, domain: Balls, digits: int) -> None:
        self.problem, self.unit, self.domain, self.digits = problem, unit, domain, digits
        self.work = 0.0  # of one Hessian

    def __call__(self, theta: Array, order: int) -> Terms:
        raise NotImplementedError

    def work_at(self, digits: int) -> float:
        """The work of one Hessian at another precision, roughly."""
        return self.work * max(1.0, digits / 100)

    def set_work(self, work: float) -> None:
        self.work, advice = work, "Use fewer samples or units, or lower `digits`."
        validation.within_limit(self.work_at(self.digits), MAX_WORK, "products of balls", advice)


class _Sums(Enclosure):
    """Sums over weighted points."""

    def sums_over(self, inputs: Array, targets: Array, weights: Any) -> BallSums:
        network, loss = self.problem.network, self.problem.loss_function
        return BallSums(network, loss, inputs, targets, weights, self.domain)

    def completed(self, theta: Array, terms: Terms) -> Terms:
        """The data's `terms` with the scale and the penalty."""
        if self.problem.scale != 1:
            terms = Terms(*(part * arb(self.problem.scale) for part in terms))
        if not self.problem.penalized:
            return terms
        penalty = self.domain.from_floats(self.problem.penalty)
        return terms._replace(
            loss=terms.loss + penalty * theta @ theta / 2,
            gradient=terms.gradient + penalty * theta,
            hessian=terms.hessian + np.diag(penalty) if terms.hessian.size else terms.hessian,
        )

    @property
    def point_work(self) -> float:
        network = self.problem.network
        products = network.size**2 * (1 if len(network.activations) == 1 else 6)
        return products + _UNIT_WORK * sum(network.sizes[1:])


class _Samples(_Sums):
    """Samples count as exact. Their weights are divided by their exact sum."""

    def __init__(self, problem: Problem, unit: tuple[int, int] | None, domain: Balls, digits: int) -> None:
        super().__init__(problem, unit, domain, digits)
        self.set_work(len(problem.data) * self.point_work)
        inputs, targets = (domain.from_floats(part.T) for part in (problem.data.inputs, problem.data.targets))
        self.sums = self.sums_over(inputs, targets, BallSums.weights_of(problem.data, domain))

    def __call__(self, theta: Array, order: int) -> Terms:
        return self.completed(theta, self.sums(theta, order, self.unit))


class _Quadrature(_Sums):
    """A Gaussian expectation in one or two inputs, by a rule whose error is bounded for every θ nearby."""

    def __init__(self, problem: Problem, unit: tuple[int, int] | None, domain: Balls, digits: int) -> None:
        super().__init__(problem, unit, domain, digits)
        assert isinstance(problem.data, GaussianData)
        self.data = problem.data
        _require_semidefinite(self.data, domain)
        self.factor = _cholesky(domain.from_floats(self.data.cov), domain.digits)
        if len(self.factor) == 2:
            self.factor = self.factor @ _along_the_ridge(self.data, self.factor.astype(float))
        self.covered: Array | None = None  # the ball of θ on which the rule's error is bounded

    def work_at(self, digits: int) -> float:
        return super().work_at(digits) * (digits / self.digits) ** len(self.factor)

    def __call__(self, theta: Array, order: int) -> Terms:
        if self.covered is None or not all(map(arb.contains, self.covered, theta)):
            self._cover(theta)
        parts, start = [], 0
        for part in self.sums(theta, order, self.unit):
            parts.append(part + self.error[start : start + np.size(part)].reshape(np.shape(part))[()])
            start += np.size(part)
        parts[0] += arb(self.data.noise) * arb(self.data.noise) * self.data.shape[1] / 2
        return self.completed(theta, Terms(*parts))

    def _cover(self, theta: Array) -> None:
        network, loss = self.problem.network, self.problem.loss_function
        units = self.problem.natural_units(theta.astype(float))
        covered = self.covered = theta + np.array([arb(0, _NEIGHBOURHOOD * unit) for unit in units])

        def integrand(point: Array, domain: Balls) -> Array:
            block = *self._at(point[:, None], domain), np.array([arb(1)])
            terms = backpropagated(network, loss, covered, 2, self.unit, block, domain)
            return np.concatenate([np.ravel(part) for part in terms])

        most_nodes = min(MAX_NODES, MAX_WORK / self.point_work)
        rule = gaussian_rule(integrand, len(self.factor), self.digits, most_nodes)
        self.set_work(len(rule.weights) * self.point_work)
        self.sums, self.error = self.sums_over(*self._at(rule.points, self.domain), rule.weights), rule.error

    def _at(self, points: Array, domain: Balls) -> tuple[Array, Array]:
        inputs = self.factor @ points
        return inputs, self.data.exact_targets(inputs.T, domain).T


def _require_semidefinite(data: GaussianData, domain: Balls) -> None:
    """Rounding can make a singular covariance indefinite, and no distribution has that one."""
    cov = data.distribution.covariance.given
    if cov.ndim < 2:
        return
    signs = eigenvalue_signs(domain.from_floats(cov))
    if signs.min() == 0:  # exactly, it is semidefinite if det(x I + cov) has no negative coefficient
        negated = fmpq_mat([[-fmpq(*entry.as_integer_ratio()) for entry in row] for row in cov.tolist()])
        signs = np.array([-int(coefficient < 0) for coefficient in negated.charpoly().coeffs()])
    if signs.min() < 0:
        raise AssumptionError(
            "Taken exactly, `cov` is not positive semidefinite. Add a little to its diagonal."
        )


def _cholesky(cov: Array, digits: int) -> Array:
    first = cov[0, 0].sqrt()
    if len(cov) == 1:
        return np.array([[first]])
    with Balls(max(digits, _PRODUCT_DIGITS)):
        determinant = cov[0, 0] * cov[1, 1] - cov[0, 1] * cov[0, 1]
    return np.array([[first, arb(0)], [cov[0, 1] / first, determinant.sqrt() / first]])


def _along_the_ridge(data: GaussianData, factor: Array) -> Array:
    """A rotation that turns the teacher's steepest ridge along an axis, where few cells cover it.

    Any angle gives a valid rule, so floats may choose it.
    """
    points, steps = np.random.default_rng(0).normal(size=(256, 1, 2)), 0.1 * np.arange(5)[:, None]

    def roughness(angle: float) -> float:
        lines = (points + steps * [math.cos(angle), math.sin(angle)]) @ factor.T
        targets = data.exact_targets(lines.reshape(-1, 2), FLOATS).reshape(len(points), len(steps), -1)
        return float(np.sum(np.diff(targets, 4, axis=1) ** 2))

    sine, cosine = arb(max(np.arange(64) * math.pi / 64, key=roughness)).sin_cos()
    return np.array([[cosine, -sine], [sine, cosine]])


class _ClosedForms(Enclosure):
    """A student and a teacher whose expectations over pairs of units have a closed form."""

    def __init__(self, problem: Problem, unit: tuple[int, int] | None, domain: Balls, digits: int) -> None:
        super().__init__(problem, unit, domain, digits)
        assert isinstance(problem.data, GaussianData)
        network, teacher = problem.network, problem.sums.teacher
        if unit and not network.activations[0].smooth:
            raise AssumptionError(
                "With a kink, the loss has no Hessian in balls where two copies meet, so H has no enclosure. "
                "prove(plateau.narrow, plateau.minimum.theta) is about the narrower network alone."
            )
        inputs, students = network.sizes[:2]
        units = students + len(teacher.weights)
        pair = _ORTHANT_WORK * digits / 30 if network.biases[0] or teacher.biases.any() else _PAIR_WORK
        products = _UNIT_WORK * problem.size * students * (units + inputs)
        self.set_work(units**2 * (pair + inputs) + products + problem.size * students * units * inputs)
        _require_semidefinite(problem.data, domain)
        # The Hessian of a problem is 0 in the frozen parameters, but the moments are not.
        self.unfrozen = Problem(network, problem.data, scale=problem.scale, penalty=problem.penalty)

    def __call__(self, theta: Array, order: int) -> Terms:
        loss, gradient, hessian, error = self.unfrozen.evaluate(theta, order, self.domain)
        assert not error, "`closed_form` rules out a rule of integration, and a teacher that was rounded"
        if order == 1:
            return Terms(loss, gradient)
        return Terms(loss, gradient, hessian, *(self._moments(theta, *self.unit) if self.unit else ()))

    def _moments(self, theta: Array, layer: int, unit: int) -> tuple[Array, Array]:
        """Between two equal halves of the unit, only H and M tell a half's own block from the other's."""
        narrow = self.problem
        network = narrow.network.resized(layer, narrow.network.sizes[layer + 1] + 1)
        wide = Problem(network, narrow.data, narrow.loss_function, scale=narrow.scale)
        halves = split_unit(narrow.network, theta, layer, unit, arb(0.5))
        hessian = wide.evaluate(halves, 2, self.domain).hessian
        (w1, v1), (w2, v2) = (network.unit_indices(layer, half) for half in (unit, unit + 1))
        return 2 * (hessian[w1] - hessian[w2])[:, w1], (hessian[v1] - hessian[v2])[:, w1]


def enclosure_for(problem: Problem) -> type[Enclosure]:
    """The kind of enclosure that a problem has. Raises if it has none, before any work is done."""
    advice = "A proof inverts the Hessian in balls."
    validation.within_limit(problem.size, MAX_PARAMETERS, "parameters in a proof", advice)
    if problem.closed_form:
        return _ClosedForms
    for function in (*problem.network.activations, problem.loss_function):
        function.require_smooth()
    data = problem.data
    if not isinstance(data, GaussianData):
        return _Samples
    if problem.network.sizes[0] > 2:
        raise LimitError(
            "A Gaussian expectation is enclosed in one or two inputs, or where it has a closed form: erf, "
            "ReLU or a polynomial on both sides. `data.sample(count)` gives samples, which count as exact."
        )
    if data.noise and problem.loss_function.source != "squared":
        raise AssumptionError("Label noise is enclosed only under the squared loss. Use samples.")
    return _Quadrature
