"""Theorem 2, Carr's Propositions 2 and 3, and section 3.4, on the computed center manifold."""

import functools
from collections.abc import Callable

import numpy as np

from symplateau import kernels
from symplateau.claims.registry import Evidence, claim, relative_error, slope
from symplateau.dynamics.flows import flow
from symplateau.errors import AssumptionError, ConvergenceError
from symplateau.examples import example1, example2
from symplateau.model import Data, Network, Problem
from symplateau.plateau import Plateau, find_plateau
from symplateau.plateau.reduction import chart_rates
from symplateau.validation import EPS, Array

ORDERS = (2, 3, 4)
TOP = ORDERS[-1] + 2  # the two terms past an order say where its series is accurate
GROWTH = 1.5  # from one step to the next
MAX_SLOPE_CHANGE = 0.2  # slopes that differ by more between steps are not yet those of the leading term
RESOLVED = 1e-11  # a distance, in natural units, that the integrator and θ* are well within
_MAX_EVALUATIONS = 10_000  # of the gradient, in a flow that usually takes some hundreds


class _Ray:
    """The manifold at ξ_1 along one direction in (u, z), degree by degree, in natural units."""

    def __init__(self, plateau: Plateau) -> None:
        self.plateau, manifold = plateau, plateau.center_manifold(TOP)
        self.fast = plateau.narrow.size
        self.origin = plateau.to_xi(plateau.theta(1))
        units = plateau.narrow.natural_units(plateau.minimum.theta)[plateau.fast_order]
        self.units = np.r_[units, units[: len(plateau.w) + 1]]
        generic = np.random.default_rng(0).uniform(0.5, 1, len(plateau.w) + 1)
        self.direction = self.units[self.fast :] * generic / np.linalg.norm(generic)
        terms = [manifold.coefficients(y) for y in manifold.variables[: self.fast]]
        self.powers = np.array(sorted(set().union(*terms)), int).reshape(-1, len(generic))
        self.coefficients = np.array(
            [[float(t.get(tuple(k), 0)) for k in self.powers.tolist()] for t in terms]
        )
        rates, vectors = np.linalg.eig(plateau.linearization(1)[: self.fast, : self.fast])
        self.gap, self.slowest = rates.real.min(), vectors[:, rates.real.argmin()].real
        self.resolved = RESOLVED + 100 * EPS * rates.real.max() / abs(self.gap)
        if self.resolved > 1e-6:
            raise _unresolved()

    def height(self, x: Array, order: int) -> Array:
        """h to this order, at the offset x in (u, z)."""
        return self.coefficients @ (np.prod(x**self.powers, axis=1) * (self.powers.sum(axis=1) <= order))

    def state(self, step: float, order: int) -> Array:
        x = step * self.direction
        return self.origin + np.r_[self.height(x, order), x]

    def length(self, change: Array) -> float:
        return float(np.linalg.norm(change / self.units[: len(change)]))

    def reach(self, order: int) -> tuple[float, float]:
        """The steps between which the first term past `order` is above rounding, and outweighs the next."""
        heights = [self.height(self.direction, k) for k in range(order, order + 3)]
        first, second = (max(self.length(term), EPS**2) for term in np.diff(heights, axis=0))
        return (self.resolved / first) ** (1 / (order + 1)), 0.1 * min(first / second, 1)

    def falls(self, name: str, size: Callable[[float, int], float]) -> Evidence:
        """For each order k that float64 can measure, size(step, k) falls as fast as the step to the k + 1."""
        slopes = {}
        for order in ORDERS:
            least, most = self.reach(order)
            if GROWTH * least > most:
                continue
            steps = least * GROWTH ** np.arange(3)
            sizes = [size(step, order) for step in steps]
            near, far = slope(steps[:2], sizes[:2]), slope(steps[1:], sizes[1:])
            # The next order changes the slope in proportion to the step, so a slight change can be taken out.
            if abs(far - near) < MAX_SLOPE_CHANGE:
                slopes[order] = near - (far - near) / (GROWTH - 1)
        if not slopes:
            raise _unresolved()
        shown = ", ".join(f"{s:.2f} for k = {k}" for k, s in slopes.items())
        shortfall = max(0.0, *(k + 1 - s for k, s in slopes.items()))
        return Evidence(f"{name} has slope {shown}; shortfall from k + 1", shortfall, 0.3)

    def follow(self, state: Array, times: Array) -> Array:
        """The true flow from ξ, as ξ at these multiples of the slowest relaxation time."""
        # A tolerance below the rounding of a slow direction would only shorten the steps.
        start, rtol = self.plateau.to_theta(state), max(self.resolved / 1000, 1e-12)
        run = flow(
            self.plateau.problem, start, times / self.gap, rtol=rtol, max_evaluations=_MAX_EVALUATIONS,
            progress=False,
        )  # fmt: skip
        return self.plateau.to_xi(run.theta[0])


_ray = functools.lru_cache(maxsize=4)(_Ray)


def _unresolved() -> AssumptionError:
    return AssumptionError(
        "The effect is below rounding wherever the manifold's series is accurate, so float64 cannot measure "
        "it. Inputs and targets of size 1 help."
    )


@claim("Example 1: the coefficients of h and of the reduced system")
def reference_values() -> Evidence:
    manifold = example1().center_manifold(3)
    reference: list[dict[tuple[int, ...], float]] = [  # by the powers of u and c
        {(1, 1): 0.1232906385, (2, 0): 0.07145163259},
        {(1, 1): -0.1429032652, (2, 0): -0.1120459151},
        {(1, 1): 0.02183780451, (1, 2): -0.006933346825, (2, 1): -0.01245639021, (3, 0): 0.01207258048},
        {(2, 0): 0.02183780451, (2, 1): -0.03311818102, (3, 0): -0.00830426014},
    ]
    errors = []
    for symbol, expected in zip(manifold.variables, reference, strict=True):
        found = {k: c for k, c in manifold.coefficients(symbol).items() if sum(k) <= max(map(sum, expected))}
        errors += [abs(float(found.get(k, 0)) - expected.get(k, 0)) for k in {*found, *expected}]
    return Evidence("against the reference values", max(errors), 1e-8)


@claim("The series engine gives the closed forms of h and (3.9), at both ends", example1, example2)
def closed_forms(plateau: Plateau) -> Evidence:
    plateau.require_one_output("Theorem 2")
    p, v = len(plateau.w), plateau.v
    if plateau.narrow.size > p + 1:
        raise AssumptionError("The closed forms are for one hidden unit and no other weights.")
    units = plateau.narrow.natural_units(plateau.minimum.theta)[:p]
    draws = np.random.default_rng(0).uniform(-1, 1, (8, p + 1))
    u, c = draws[:, :p] * units, draws[:, p] * v
    moments = (v, plateau.H, plateau.P, plateau.Q, plateau.R)
    rate = np.abs(plateau.Q @ units).max()
    errors = []
    for end in (0, 1):
        coordinates = np.c_[u, c + (2 * end - 1) * v]
        heights = plateau.center_manifold(2, end).lift(coordinates)[:, : p + 1] - np.r_[plateau.w, v]
        rates = plateau.center_manifold(3, end).reduced_field(coordinates)
        a, b = getattr(kernels, f"h_at_{end}")(u, c, *moments)
        du, dz = getattr(kernels, f"reduced_at_{end}")(u, c, *moments, plateau.moment("T"))
        errors += [
            relative_error(heights[:, :p] / units, a / units, 1),
            relative_error(heights[:, p], b, abs(v)),
            relative_error(rates[:, :p], du, rate),
            relative_error(rates[:, p], dz, units @ np.abs(plateau.Q) @ units / abs(v)),
        ]
    return Evidence("h to second order and the reduced system to third", max(errors), 1e-8)


@claim("Proposition 2: the manifold exists, and the true field is tangent to it", example1, example2)
def tangency(plateau: Plateau) -> Evidence:
    ray = _ray(plateau)

    def residual(step: float, order: int) -> float:
        rates = chart_rates(plateau, ray.state(step, order)[None])[0]
        carried = ray.height(step * ray.direction + 1e-30j * rates[ray.fast :], order).imag / 1e-30  # Dh f
        return ray.length(carried - rates[: ray.fast])

    return ray.falls("the residual", residual)


@claim("The true flow stays within O(k+1) of the manifold of order k", example1, example2)
def distance_from_the_manifold(plateau: Plateau) -> Evidence:
    ray = _ray(plateau)

    def distance(step: float, order: int) -> float:
        offset = ray.follow(ray.state(step, order), np.array([0, 3]))[-1] - ray.origin
        return ray.length(offset[: ray.fast] - ray.height(offset[ray.fast :], order))

    return ray.falls("its distance", distance)


@claim("Theorem 2, Proposition 3: the flow approaches a reduced solution exponentially", example1)
def exponential_approach(plateau: Plateau) -> Evidence:
    ray = _ray(plateau)
    step, times = min(ray.reach(k)[1] for k in ORDERS) / 10, np.array([0, 4, 9])
    if step * np.exp(-times[-1]) < ray.resolved:
        raise _unresolved()
    manifold, start = plateau.center_manifold(max(ORDERS)), ray.state(step, max(ORDERS))
    start[: ray.fast] += step * ray.slowest / ray.length(ray.slowest)
    try:
        base = manifold.project(start)[ray.fast :]
    except ConvergenceError:
        raise _unresolved() from None
    reduced = flow(manifold, [base], times / ray.gap, rtol=1e-12, progress=False).theta[0]
    distances = [ray.length(row) for row in ray.follow(start, times) - manifold.lift(reduced)]
    rate = np.log(distances[1] / distances[2]) / (times[2] - times[1])
    return Evidence(f"at {rate:.3f} times the least eigenvalue of (3.6)", float(abs(rate - 1)), 0.1)


@functools.cache
def _multilayer() -> Plateau:
    """Two hidden layers, near a teacher of the same shape."""
    network, rng = Network([1, 2, 1, 1], "tanh", bias=[True, False, True]), np.random.default_rng(0)
    teacher = np.array([2.0, 1.5, -2.0, 1.5, 0.7, -0.6, 0.0, 2.0])
    inputs = np.linspace(-3, 3, 60)[:, None]
    targets = network.predict(teacher, inputs) + 0.05 * rng.standard_normal((60, 1))
    return find_plateau(Problem(network, Data(inputs, targets)), teacher)


@claim("Section 3.4: in a multilayer network, (w, v, τ) stay on the manifold")
def multilayer_distance() -> Evidence:
    return distance_from_the_manifold(_multilayer())


@claim("Section 3.4: in a multilayer network, (w, v, τ) converge exponentially")
def multilayer_approach() -> Evidence:
    return exponential_approach(_multilayer())
