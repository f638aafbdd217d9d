"""The public `minimize`: its options become a method, a preconditioner and a rule for stopping."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from symplateau import validation
from symplateau.curvature import Adaptive, Jacobi
from symplateau.curvature.operators import generator
from symplateau.curvature.preconditioners import Fixed, Preconditioner
from symplateau.errors import ConvergenceError, InputError
from symplateau.model.protocols import Objective
from symplateau.optimize.driver import Method, Run, descend
from symplateau.optimize.lbfgs import LBFGS
from symplateau.optimize.metered import Meter, Metered
from symplateau.optimize.momentum import GradientDescent
from symplateau.optimize.newton import Newton
from symplateau.optimize.scg import SCG
from symplateau.progress import progress_bar

_PRECONDITIONERS = {"jacobi": Jacobi, "adaptive": Adaptive, "identity": Preconditioner}
_OPTIONS = {"lbfgs": (), "newton": (), "scg": ("restart",), "gd": ("learning_rate", "momentum", "batch_size")}
_MAX_EVALUATIONS = 100_000

_MESSAGES = {
    "converged": "The gradient meets the tolerance.",
    "rounding": "The gradient is within its rounding, and the loss has stopped falling. That does not rule "
    "out a shallow valley, as inputs with large offsets make; standardize them, or use more precision.",
    "target": "The loss has reached the target.",
    "steps": "The steps are done; the gradient does not meet the tolerance.",
    "rest": "No step lowers the loss by more than rounding, so the run ended before its `steps`.",
    "callback": "The callback stopped the run.",
    "budget": "`max_evaluations` is spent. Raise it or `tolerance`, or ask for a number of `steps`. If the "
    "weights keep growing, the minimum is at infinity; add a `penalty`.",
    "stalled": "No step lowers the loss by more than rounding. Raise `tolerance`, or standardize the inputs, "
    "which may have saturated the units; if huge weights cancel, start from smaller ones. At a kink the "
    "gradient need not vanish; ask for `steps` or a `target`.",
    "diverged": "The run diverged. Lower `learning_rate`.",
}


class MinimizeError(ConvergenceError):
    """`minimize` did not converge. `result` holds the last point."""

    result: OptimizeResult


def minimize(
    problem: Objective,
    start: Any,
    method: str | None = None,
    preconditioner: Any = None,
    *,
    tolerance: float | None = None,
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
    """Descend from `start` to a critical point of the loss. Frozen parameters stay where they are.

    Parameters
    ----------
    problem : Problem, or an imported model
    start : array_like, (size,)
    method : {"lbfgs", "newton", "scg", "gd"}, optional
        L-BFGS; Newton's method in a trust region; scaled conjugate gradients; or gradient descent. The
        default is "lbfgs", or "scg" if a `preconditioner` or `restart` is given.
    preconditioner : optional
        The A of Δθ = Ay: "jacobi", "adaptive", "identity", a `Jacobi` or an `Adaptive`, or a vector, matrix
        or operator. By default it undoes the units of the data; with a `learning_rate` it is the identity.
    tolerance : float, optional
        The run succeeds when each entry of the gradient is below this times the size of the samples' terms
        in it. The default is 1e-9, or the gradient's rounding if the loss has stopped falling.
    target : float, optional
        The run also succeeds when the loss is at most this. `tolerance` may then be noticed 50 steps late.
    steps : int, optional
        Return after this many steps.
    max_evaluations : float, optional
        In gradient evaluations; 100,000 unless there are `steps`.
    learning_rate, momentum, batch_size : optional
        For "gd". By default the rate is the inverse of the largest curvature, and the momentum 0.9.
    restart : int, optional
        For "scg": the steps after which it forgets its direction.
    callback : callable, optional
        Given the result after each step. It may raise StopIteration to end the run.
    seed : int
    progress : bool

    Returns
    -------
    scipy.optimize.OptimizeResult
        It also has `cost`, in gradient evaluations; a Hessian product counts two.

    Raises
    ------
    MinimizeError
        If the run diverges, stalls, or spends `max_evaluations`.

    References
    ----------
    M. Møller, Efficient Training of Feed-Forward Neural Networks (1993), section 4.1.
    """
    view = Metered(validation.instance(problem, Objective, "problem"))  # type: ignore[type-abstract]
    theta, rng = validation.vector(start, problem.size, "start").copy(), generator(seed)
    if method is None:
        method = "lbfgs" if preconditioner is None and restart is None else "scg"
    options = {"learning_rate": learning_rate, "momentum": momentum, "batch_size": batch_size}
    stepper = _method(method, seed, steps, options | {"restart": restart})
    if method == "newton" and preconditioner is not None:
        raise InputError('method="newton" has the whole Hessian, and takes no `preconditioner`.')
    if preconditioner is None and learning_rate is not None:
        preconditioner = "identity"
    A = None if preconditioner is None else _preconditioner(preconditioner, problem, rng)
    if callback is not None and not callable(callback):
        raise InputError(f"`callback` must be a function of one result, not {callback!r}.")
    tolerance = None if tolerance is None else validation.positive(tolerance, "tolerance")
    enough = -math.inf if target is None else validation.real(target, "target")
    most = math.inf if steps is None else validation.integer(steps, "steps")
    budget = _MAX_EVALUATIONS if steps is None else math.inf
    budget = budget if max_evaluations is None else validation.positive(max_evaluations, "max_evaluations")

    def stop(run: Run) -> bool:
        bar.update((int(run.cost) if steps is None else run.steps) - bar.n)
        if callback is not None and run.steps:
            try:
                callback(_result(run, view.meter))
            except StopIteration:
                return True
        return run.steps >= most or (run.loss <= enough and run.point.batch is None)

    with progress_bar(int(budget if steps is None else most), "minimize", progress) as bar:
        run = descend(
            view, theta, stepper, stop=stop, budget=budget, tolerance=tolerance, preconditioner=A,
            whiten=True, defer_test=target is not None and steps is None and callback is None,
        )  # fmt: skip
    reason = "target" if run.loss <= enough else "rounding" if run.at_rounding else run.reason
    if reason == "stopped":
        reason = "steps" if run.steps >= most else "callback"
    return _finished(_result(run, view.meter), "rest" if reason == "stalled" and steps else reason)


def _method(name: Any, seed: int, steps: int | None, options: dict[str, Any]) -> Method:
    name = validation.choice(name, _OPTIONS, "method")
    given = {option: value for option, value in options.items() if value is not None}
    for owner, owned in _OPTIONS.items():
        if owner != name and (misplaced := given.keys() & owned):
            raise InputError(f'`{min(misplaced)}` is an option of method="{owner}" only.')
    if name in ("lbfgs", "newton"):
        return LBFGS() if name == "lbfgs" else Newton()
    if name == "scg":
        return SCG(validation.integer(given["restart"], "restart") if given else None)
    momentum = validation.real(given.get("momentum", GradientDescent.momentum), "momentum")
    if not 0 <= momentum < 1:
        raise InputError(f"`momentum` must be at least 0 and below 1, not {momentum:g}.")
    rate = validation.positive(given["learning_rate"], "learning_rate") if "learning_rate" in given else None
    batch_size = validation.integer(given["batch_size"], "batch_size") if "batch_size" in given else None
    if batch_size and not (steps and rate):
        raise InputError("Minibatches never settle, so `batch_size` needs `steps` and `learning_rate`.")
    return GradientDescent(rate, momentum, batch_size, int(seed))


def _preconditioner(given: Any, problem: Objective, rng: np.random.Generator) -> Preconditioner:
    if isinstance(given, str):
        given = _PRECONDITIONERS[validation.choice(given, _PRECONDITIONERS, "preconditioner")]()
    return (
        given.started(problem.size, rng)
        if isinstance(given, Preconditioner)
        else Fixed(given, problem.frozen)
    )


def _result(run: Run, meter: Meter) -> OptimizeResult:
    point = {"x": run.theta.copy(), "fun": run.loss, "jac": run.gradient.copy(), "nit": run.steps}
    return OptimizeResult(
        point, nfev=meter.gradients, njev=meter.gradients, nhev=meter.products, cost=meter.cost
    )


def _finished(result: OptimizeResult, reason: str) -> OptimizeResult:
    success = reason in ("converged", "rounding", "target")
    result.update(success=success, status=int(not success), message=_MESSAGES[reason])
    if reason in ("budget", "stalled", "diverged"):
        error = MinimizeError(
            f"No convergence after {result.nit:,} steps, at a loss of {result.fun:.6g} and a largest "
            f"gradient of {np.abs(result.jac).max():.2g}. {result.message} "
            "This error's `result` has the last point."
        )
        error.result = result
        raise error
    return result
