"""Minimize a problem's loss by scaled conjugate gradients or by gradient descent, preconditioned."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from symplateau import validation
from symplateau.curvature import Adaptive, Jacobi
from symplateau.curvature.operators import generator
from symplateau.curvature.preconditioners import Fixed, Preconditioner
from symplateau.errors import ConvergenceError, InputError
from symplateau.model import Problem
from symplateau.optimize import momentum as descent
from symplateau.optimize.objective import Objective, Point
from symplateau.optimize.scg import scaled_conjugate_gradients
from symplateau.progress import progress_bar
from symplateau.validation import EPS

_PRECONDITIONERS = {"jacobi": Jacobi, "adaptive": Adaptive}
_MOMENTUM = 0.9
_MAX_EVALUATIONS = 100_000

_SCALE_INTERVAL = 100  # steps between looks at the gradient's scale

_MESSAGES = {
    "converged": "The gradient meets the tolerance.",
    "target": "The loss has reached the target.",
    "steps": "The steps are done; the gradient does not meet the tolerance.",
    "rest": "No step lowers the loss any further in float64, so the run ended before its `steps`.",
    "callback": "The callback stopped the run.",
    "budget": '`max_evaluations` is spent. Standardize the inputs, try preconditioner="jacobi", raise '
    "`max_evaluations` or `tolerance`, or ask for a number of `steps`. If the weights keep growing, the "
    "minimum is at infinity; add a `penalty`.",
    "stalled": "No step lowers the loss any further in float64. Standardize the inputs, which may have "
    'saturated the units, raise `tolerance`, or try preconditioner="jacobi". At a kink the gradient need not '
    "vanish; ask for `steps` or a `target`.",
    "diverged": "The run diverged. Lower `learning_rate`.",
}


class MinimizeError(ConvergenceError):
    """`minimize` did not converge. `result` holds the last point."""

    result: OptimizeResult


def minimize(
    problem: Problem,
    start: Any,
    method: str = "scg",
    preconditioner: Any = None,
    *,
    tolerance: float = 1e-9,
    target: float | None = None,
    steps: int | None = None,
    max_evaluations: float | None = None,
    learning_rate: float | None = None,
    momentum: float | None = None,
    batch_size: int | None = None,
    restart: int | None = None,
    callback: Callable[[OptimizeResult], Any] | None = None,
    seed: int = 0,
    progress: bool = True,
) -> OptimizeResult:
    """Descend from `start` to a critical point (Møller 1993, section 4.1).

    `method` is "scg", which restarts every `restart` steps, or "gd": (4.8) with `momentum` (0.9) and
    `learning_rate` (by default the inverse of the largest curvature), on minibatches if there is a
    `batch_size`. `preconditioner` is None, "jacobi", "adaptive", a `curvature.Jacobi` or
    `curvature.Adaptive`, or the A of Δθ = Ay as a vector, matrix or operator.

    The run succeeds when each entry of the gradient is below `tolerance` times the size of the
    samples' terms in it, or when the loss is at most `target`. It also returns, with `success` False,
    after `steps` steps or when `callback(result)` raises StopIteration. It raises `MinimizeError` if it
    diverges, stalls, or spends `max_evaluations` (100,000 unless there are `steps`).

    Besides SciPy's fields, the result has `cost` in gradient evaluations, a Hessian product counting two.
    """
    objective = Objective(validation.instance(problem, Problem, "problem"))
    theta = validation.vector(start, problem.size, "start").copy()
    method = validation.choice(method, ("scg", "gd"), "method")
    rng = generator(seed)
    A = _preconditioner(preconditioner, problem.size).started(problem.size, rng)
    rules = _rules(tolerance, target, steps, max_evaluations, callback)
    with np.errstate(all="ignore"):
        point = objective.at(theta, curved=method == "scg")
        if method == "scg":
            _refuse("gd", learning_rate=learning_rate, momentum=momentum, batch_size=batch_size)
            points = scaled_conjugate_gradients(objective, point, A, _restart(restart, problem.size, A))
        else:
            _refuse("scg", restart=restart)
            if batch_size is not None and (steps is None or learning_rate is None):
                raise InputError(
                    "Minibatches never settle, so `batch_size` needs `steps` and `learning_rate`."
                )
            points = _descent(objective, point, A, learning_rate, momentum, batch_size, rng)
        with progress_bar(
            int(rules.max_evaluations if steps is None else rules.steps), "minimize", progress
        ) as bar:
            reason, point, taken = _follow(objective, point, points, rules, bar)
        if reason == "ended":
            reason = "diverged" if learning_rate is not None else "stalled" if steps is None else "rest"
        result = _result(objective, point, taken)
    result.update(success=reason in ("converged", "target"), message=_MESSAGES[reason])
    result.status = 0 if result.success else 1
    if reason in ("budget", "stalled", "diverged"):
        error = MinimizeError(
            f"No convergence after {taken:,} steps, at a loss of {result.fun:.6g} and a largest gradient of "
            f"{np.abs(result.jac).max():.2g}. {result.message} This error's `result` has the last point."
        )
        error.result = result
        raise error
    return result


@dataclass(frozen=True)
class _Rules:
    tolerance: float
    target: float
    steps: float
    max_evaluations: float
    callback: Callable[[OptimizeResult], Any] | None


def _rules(tolerance: Any, target: Any, steps: Any, max_evaluations: Any, callback: Any) -> _Rules:
    if callback is not None and not callable(callback):
        raise InputError(f"`callback` must be a function of one result, not {callback!r}.")
    budget = _MAX_EVALUATIONS if steps is None else math.inf
    return _Rules(
        validation.positive(tolerance, "tolerance"),
        -math.inf if target is None else validation.real(target, "target"),
        math.inf if steps is None else validation.integer(steps, "steps"),
        budget if max_evaluations is None else validation.positive(max_evaluations, "max_evaluations"),
        callback,
    )


def _preconditioner(given: Any, size: int) -> Preconditioner:
    if isinstance(given, str):
        return _PRECONDITIONERS[validation.choice(given, _PRECONDITIONERS, "preconditioner")]()
    if given is None:
        return Preconditioner()
    return given if isinstance(given, Preconditioner) else Fixed(given, size)


def _refuse(owner: str, **options: Any) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(f'`{name}` is an option of method="{owner}" only.')


def _restart(given: int | None, size: int, A: Preconditioner) -> int:
    if given is not None:
        return validation.integer(given, "restart")
    # With rounding, an ill-conditioned quadratic needs more than `size` steps, and a restart wastes them.
    # But A changes only at restarts, and must not grow stale in a large network.
    return min(3 * size, 10 * A.interval) if A.adapts else 3 * size


def _descent(
    objective: Objective, point: Point, A: Preconditioner, rate: Any, momentum: Any, batch: Any, rng: Any
) -> Iterator[Point]:
    momentum = _MOMENTUM if momentum is None else validation.real(momentum, "momentum")
    if not 0 <= momentum < 1:
        raise InputError(f"`momentum` must be at least 0 and below 1, not {momentum:g}.")
    if rate is None:
        return descent.with_safe_rate(objective, point, A, momentum, rng)
    rate = validation.positive(rate, "learning_rate")
    if batch is None:
        return descent.with_fixed_rate(objective, point, A, rate, momentum)
    batch = validation.integer(batch, "batch_size")
    return descent.online(objective, point, A, rate, momentum, batch, rng)


def _follow(
    objective: Objective, point: Point, points: Iterator[Point], rules: _Rules, bar: Any
) -> tuple[str, Point, int]:
    """Take points until a rule stops the run. Returns the reason, the last point and the steps taken."""
    scale = objective.gradient_scale(point)
    floor, taken, checked = EPS * scale, 0, objective.cost

    def is_small(point: Point) -> bool:
        allowed = rules.tolerance * np.maximum(scale, floor)
        return bool(((np.abs(point.gradient) <= allowed) & (allowed < np.inf)).all())

    while True:
        is_last = taken >= rules.steps or objective.cost >= rules.max_evaluations
        if point.problem is not objective.problem and (is_last or objective.cost >= checked + 10):
            # A minibatch says little of the whole loss, so look at that now and then.
            point, checked = objective.at(point.theta), objective.cost
        if point.problem is objective.problem:
            if point.loss <= rules.target:
                return "target", point, taken
            if taken and (is_last or taken % _SCALE_INTERVAL == 0 or is_small(point)):
                scale = objective.gradient_scale(point)
            if is_small(point):
                return "converged", point, taken
        if is_last:
            return "steps" if taken >= rules.steps else "budget", point, taken
        if (following := next(points, None)) is None:
            scale = objective.gradient_scale(point)
            return "converged" if is_small(point) else "ended", point, taken
        point, taken = following, taken + 1
        bar.update(1 if math.isfinite(rules.steps) else int(objective.cost) - bar.n)
        if rules.callback is not None:
            try:
                rules.callback(_result(objective, point, taken))
            except StopIteration:
                whole = point if point.problem is objective.problem else objective.at(point.theta)
                return "callback", whole, taken


def _result(objective: Objective, point: Point, taken: int) -> OptimizeResult:
    return OptimizeResult(
        x=point.theta.copy(),
        fun=point.loss,
        jac=point.gradient.copy(),
        nit=taken,
        nfev=objective.gradients,
        njev=objective.gradients,
        nhev=objective.products,
        cost=objective.cost,
    )
