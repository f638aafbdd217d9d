"""What the paper does not predict: the drift of online learning, and the time to escape in two metrics."""

import numpy as np
from scipy.spatial.distance import pdist

from symplateau.claims import probes
from symplateau.claims.cases import biased
from symplateau.claims.registry import Evidence, claim, relative_error
from symplateau.dynamics.flows import flow
from symplateau.dynamics.simulation import simulate
from symplateau.errors import AssumptionError
from symplateau.examples import LEARNING_RATE, example1, example2
from symplateau.plateau import Plateau
from symplateau.validation import Array

_RUNS = 1_500
_MAX_STEPS = 10_000


def measured_drift(
    plateau: Plateau, rate: float, batch_size: int = 1, runs: int = _RUNS
) -> tuple[Array, Array]:
    """The mean rates of (u, z) in online learning from θ_1, and their standard errors."""
    # The variance relaxes twice as fast as the slowest variable.
    settle = round(2 / (rate * np.linalg.eigvalsh(plateau.minimum.hessian)[0]))
    if 3 * settle > _MAX_STEPS:
        raise AssumptionError("The fast variables settle too slowly for a quick Monte Carlo check.")
    starts = np.tile(plateau.theta(1), (runs, 1))
    run = simulate(
        plateau.problem,
        starts,
        3 * settle,
        rate,
        batch_size,
        record_every=settle,
        backend="numpy",
        progress=False,
    )
    slow = run.to_chart(plateau)[..., plateau.narrow.size :]
    rates = (slow[:, -1] - slow[:, 1]) / (run.time[-1] - run.time[1])
    return rates.mean(axis=0), rates.std(axis=0, ddof=1) / np.sqrt(runs)


def _drift_error(plateau: Plateau, rate: float) -> tuple[float, float]:
    """The largest relative error of C1 and C2 against Monte Carlo, and the standard error of that."""
    derived, (mean, error) = plateau.drift(rate), measured_drift(plateau, rate)
    sizes = np.r_[np.full(len(plateau.w), np.linalg.norm(derived[0])), abs(derived[1])]
    return np.abs((mean - np.hstack(derived)) / sizes).max(), (error / sizes).max()


@claim("Drift: C1 and C2 of (5.2) match Monte Carlo", example1)
def drift(plateau: Plateau) -> Evidence:
    probes.require_nonsingular(plateau)
    probes.require_few(plateau.problem.size)
    # The paper's rate, or less if the problem is stiffer, or if the runs would drift far from θ_1.
    slowest, fastest = np.linalg.eigvalsh(plateau.minimum.hessian)[[0, -1]]
    rate = min(LEARNING_RATE, 0.1 / fastest)
    per_rate = np.hstack(plateau.drift(1e-9 * rate)) / (1e-9 * rate)
    speed = np.abs(per_rate / probes.xi_units(plateau)[plateau.narrow.size :]).max()
    rate = min(rate, 0.005 * slowest / speed)
    # The claim is about small ε: a mismatch counts only if it does not fall with ε.
    last = np.inf
    while True:
        error, noise = _drift_error(plateau, rate)
        if noise > 0.02:
            raise AssumptionError("The drift is too faint beside the noise for a quick Monte Carlo check.")
        if not 0.1 < error < 0.75 * last:
            return Evidence(f"ε = {rate:.2g}, {_RUNS:,} runs (±{noise:.1%}); relative error", error, 0.1)
        rate, last = rate / 4, error


@claim("Drift: the match improves as ε falls")
def drift_limit() -> Evidence:
    (coarse, _), (fine, noise) = (_drift_error(example1(), rate) for rate in (0.1, 0.025))
    text = f"relative errors {coarse:.1%} at ε = 0.1 and {fine:.1%} (±{noise:.1%}) at 0.025; their ratio"
    return Evidence(text, fine / coarse, 0.5)


@claim("Drift: Example 1 against the reference values")
def drift_values() -> Evidence:
    ratios = np.hstack(example1().drift(0.05)) / [7.828e-5, -1.781e-4]
    return Evidence("relative error, to the four digits given", relative_error(ratios, 1), 3e-4)


def _beside_line(plateau: Plateau, lam: float, separation: Array) -> Array:
    xi = plateau.to_xi(plateau.theta(lam), "proposition1")
    xi[plateau.coordinates.places[3]] = separation
    return plateau.to_theta(xi, "proposition1")


def full_escape_time(plateau: Plateau, theta: Array, separation: float, horizon: float) -> float:
    """The time to escape under the flow of the whole network; inf if that is past `horizon`."""

    def apart(_: float, state: Array) -> float:
        return float(pdist(state[plateau.incoming]).max()) - separation

    apart.terminal = True  # type: ignore[attr-defined]
    return float(flow(plateau.problem, theta, horizon, 2, apart, rtol=1e-7, progress=False).event_time[0])


@claim(
    "Escape: the reduced theory gives the full flow's time, near both ends too", example1, example2, biased
)
def escape(plateau: Plateau) -> Evidence:
    probes.require_nonsingular(plateau)
    probes.require_few(plateau.problem.size)
    units = probes.xi_units(plateau)[: len(plateau.w)]
    ray = 0.2 * units * probes.direction(len(units))
    side = 1 if plateau.classify(2) == "saddle" else -1  # towards the repelling part, from λ = 1
    errors = []
    for lam, distance in ((1 + side * 0.3, 1e-3), (1 + side * 0.01, 0.1), (-side * 0.01, 0.1)):
        theta, separation = _beside_line(plateau, lam, distance * ray), float(np.linalg.norm(ray))
        ours = plateau.escape_time(theta, separation)
        true = full_escape_time(plateau, theta, separation, 2 * ours if np.isfinite(ours) else 1e12)
        errors.append(0.0 if ours == true else abs(ours / true - 1) if np.isfinite(true) else np.inf)
    return Evidence("largest relative error of three starts", max(errors), 0.1)


@claim("Escape: Example 1 against the reference times, and inf when trapped")
def escape_values() -> Evidence:
    plateau = example1()
    *times, trapped = (
        plateau.escape_time(_beside_line(plateau, lam, np.array([d])))
        for lam, d in ((2, 1e-4), (1.3, 1e-4), (1.01, 1e-2), (0.5, 1e-2))
    )
    error = relative_error(np.divide(times, [302.1, 590.1, 2923.9]), 1) + np.isfinite(trapped)
    return Evidence("relative error at λ = 2, 1.3 and 1.01", error, 0.01)


def time_on_plateau(plateau: Plateau, theta: Array, horizon: float, metric: str | None = None) -> float:
    """The time until the loss is 1% below the plateau's; inf if that is past `horizon`."""
    level = 0.99 * plateau.narrow.loss(plateau.minimum.theta)

    def below(_: float, state: Array) -> float:
        return plateau.problem.loss(state) - level

    below.terminal = True  # type: ignore[attr-defined]
    run = flow(plateau.problem, theta, horizon, 2, below, metric=metric, rtol=1e-6, progress=False)
    return float(run.event_time[0])


@claim("Wei et al. (2008): the natural gradient does not dwell on the repelling part of Example 1's plateau")
def natural_gradient() -> Evidence:
    """The two flows keep different time, so each is counted in its own slowest relaxation of (w, v)."""
    plateau = example1()
    relaxation = 1 / np.linalg.eigvalsh(plateau.minimum.hessian)[0]  # for the natural gradient it is about 1
    starts = [_beside_line(plateau, lam, np.array([d])) for lam, d in ((2, -1e-2), (2, 1e-4), (1.01, 1e-2))]
    plain = np.array([time_on_plateau(plateau, theta, 1e5) for theta in starts]) / relaxation
    natural = np.array([time_on_plateau(plateau, theta, 10, "natural") for theta in starts])
    text = (
        f"from three starts, plain descent stays {plain.min():.0f} to {plain.max():.0f} relaxation times "
        f"and the natural gradient up to {natural.max():.1g}; the largest ratio"
    )
    return Evidence(text, float((natural / plain).max()), 0.1)
