"""The lemmas, propositions and theorems about the singular line."""

import functools
from fractions import Fraction

import mpmath
import numpy as np
import sympy as sp

from symplateau import kernels
from symplateau.claims import probes
from symplateau.claims.cases import BIASED_H, biased, few_samples, indefinite, two_outputs, wider
from symplateau.claims.probes import SHARES
from symplateau.claims.registry import Evidence, claim, relative_error
from symplateau.errors import AssumptionError
from symplateau.examples import example1, example2, realizable
from symplateau.model import Data, Network, Problem
from symplateau.plateau import Plateau, Verdict, find_plateau
from symplateau.plateau.coordinates import CHARTS

_FLAT = 1e-13  # a scaled eigenvalue below this is rounding


@claim("Lemma 1: every θ_λ is critical", example1, example2, wider, two_outputs)
def critical_line(plateau: Plateau) -> Evidence:
    plateau.require_plain_pair("Lemma 1")
    units = probes.theta_units(plateau)
    largest = max(
        np.abs(plateau.problem.gradient(plateau.theta(lam)) * units).max() for lam in (0, 1, *SHARES)
    )
    return Evidence("largest scaled gradient at six λ", largest / plateau.loss_unit, 1e-10)


@claim("Proposition 1: H decides between minimum and saddle", example1, example2, indefinite, wider)
def verdicts(plateau: Plateau) -> Evidence:
    probes.require_nonsingular(plateau)
    wrong = 0
    for lam in SHARES:
        values = np.linalg.eigvalsh(probes.scaled_hessian(plateau, lam))
        # The only flat direction is the line itself, so the other eigenvalues decide.
        others = np.delete(values, np.abs(values).argmin())
        if np.abs(others).min() < _FLAT:
            raise AssumptionError("H is too faint for the wider Hessian to show in float64. See `nullity`.")
        wrong += plateau.classify(lam) != (Verdict.MINIMUM if others.min() > 0 else Verdict.SADDLE)
    return Evidence("verdicts, of four, that the wider Hessian's spectrum contradicts", wrong, 0)


@claim("Milnor-like attractors exist with biases")
def biased_attractor() -> Evidence:
    plateau = biased()
    both_parts = (plateau.classify(0.5), plateau.classify(2)) == (Verdict.MINIMUM, Verdict.SADDLE)
    error = relative_error(plateau.H, BIASED_H) + verdicts(plateau).error + (not both_parts)
    return Evidence(
        "tanh, two inputs, both parts confirmed by the Hessian; error of the prescribed H", error, 1e-8
    )


@claim("Realizable teacher: H = 0, and the line is a global minimum", realizable)
def realizable_line(plateau: Plateau) -> Evidence:
    plateau.require_plain_pair("This statement")
    if not plateau.measurement.exact_fit:
        raise AssumptionError("The narrower network does not fit the teacher exactly.")
    units = plateau.minimum.units[plateau.fast_order[: len(plateau.w)]]
    sizes = [np.abs(plateau.H * np.outer(units, units)).max() / plateau.loss_unit]
    for lam in SHARES:
        states = plateau.problem.passes(plateau.theta(lam), 2)
        misfit = np.sum(
            [np.sum(np.asarray(s.loss.slope) ** 2 / s.loss.curvature @ s.weights) for s in states]
        )
        sizes += [np.sqrt(misfit / plateau.loss_unit), plateau.classify(lam) != Verdict.MINIMUM]
    return Evidence("largest of the scaled H and the residuals along the line", max(sizes), 1e-10)


@claim("Theorem 1: with m ≥ 2 and (2.2) ≠ 0, every θ_λ is a saddle", two_outputs)
def several_outputs(plateau: Plateau) -> Evidence:
    plateau.require_plain_pair("Theorem 1")
    if plateau.measurement.signs.M_is_zero is not False:
        raise AssumptionError("Theorem 1 needs two or more outputs, and a matrix (2.2) that is not zero.")
    wrong = 0
    for lam in (0, 1, *SHARES):
        values, vectors = np.linalg.eigh(probes.scaled_hessian(plateau, lam))
        if values[0] > -1e-7:
            raise AssumptionError("Matrix (2.2) is too faint for its descent to show in float64.")
        theta, down = plateau.theta(lam), probes.theta_units(plateau) * vectors[:, 0]
        # On one side or the other the cubic term helps, so this step is short enough.
        step = 0.1 * min(np.sqrt(-values[0]), 0.1)
        lowest = min(plateau.problem.loss(theta + sign * step * down) for sign in (-1, 1))
        wrong += not (lowest < plateau.problem.loss(theta) and plateau.classify(lam) == Verdict.SADDLE)
    return Evidence("points, of six, with no lower loss beside them", wrong, 0)


@claim("(2.2): v* is in its left kernel, so it vanishes for m = 1", example1, example2, two_outputs)
def left_kernel(plateau: Plateau) -> Evidence:
    plateau.require_plain_pair("This statement")
    units = plateau.minimum.units[plateau.fast_order[: len(plateau.w)]]
    size = np.abs(np.atleast_1d(plateau.v) @ plateau.M * units).max() / plateau.loss_unit
    return Evidence("scaled size of v*ᵀM", size, 1e-10)


@claim("Lemma 2: XY has nonnegative eigenvalues")
def product_spectrum() -> Evidence:
    rng, worst = np.random.default_rng(0), 0.0
    for size in rng.integers(2, 9, size=200):
        left, right = rng.normal(size=(size, 2 * size)), rng.normal(size=(size, size - 1))
        X, Y = left @ left.T, right @ right.T
        # Ã_λ is such a product: of the chart's metric, and of the Hessian on the attracting part.
        ours = kernels.linearization(rng.uniform(), Y[1:, 1:], X[1:, 0], X[1:, 1:], X[0, 0])
        for values in map(np.linalg.eigvals, (X @ Y, ours)):
            worst = max(worst, max(-values.real.min(), np.abs(values.imag).max()) / np.abs(values).max())
    return Evidence("largest negative or imaginary part, 200 random pairs and as many Ã_λ", worst, 1e-12)


@claim("(3.4): the flow in each of the four charts", example1, example2, biased)
def change_of_chart(plateau: Plateau) -> Evidence:
    plateau.require_one_output("This formula")
    units, errors = probes.theta_units(plateau), []
    theta = plateau.theta(0.3) + 0.05 * min(
        1, abs(plateau.v) / units[plateau.coordinates.pair[2][0]]
    ) * units * probes.direction(len(units))
    gradient = plateau.problem.gradient(theta)
    for chart in CHARTS:
        jacobian, xi = plateau.coordinates.jacobian(theta, chart), plateau.to_xi(theta, chart)
        sizes = np.abs(jacobian) @ units
        to_theta = functools.partial(plateau.to_theta, chart=chart)

        # ξ' = Jθ' is -JJᵀ∇_ξ L exactly when Jᵀ∇_ξ L is the gradient in θ.
        pulled_back = jacobian.T @ probes.differences(plateau.problem.loss, xi, sizes, 1e-4, to_theta)
        errors.append(relative_error(pulled_back * units, gradient * units))
    return Evidence("Jᵀ∇_ξ L, by finite differences, against ∇_θ L", max(errors), 1e-6)


@claim("The linearization has the Hessian's rank in every chart", example1, example2, biased)
def rank_in_charts(plateau: Plateau) -> Evidence:
    plateau.require_one_output("This statement")
    units = probes.theta_units(plateau)
    units[plateau.outgoing] = np.minimum(units[plateau.outgoing], abs(plateau.v))

    def error(step: float, lam: float, chart: str) -> float:
        # Only the chart's two maps and the gradient are differenced: no Jacobian or Hessian is used.
        theta = plateau.theta(lam)
        to_xi, to_theta = (functools.partial(way, chart=chart) for way in (plateau.to_xi, plateau.to_theta))
        forward = probes.differences(np.asarray, theta, units, step, to_xi)
        sizes = np.abs(forward * units).max(axis=1)
        measured = forward @ probes.differences(plateau.problem.gradient, to_xi(theta), sizes, step, to_theta)
        spectrum, scale = np.linalg.eigvalsh(plateau.problem.hessian(theta)), sizes / sizes[:, None]
        return max(
            relative_error(np.sort(np.linalg.eigvals(measured).real), spectrum),
            relative_error(plateau.linearization(lam, chart) * scale, measured * scale),
        )

    return probes.by_differences(
        "differences of the flow in the chart, whose eigenvalues are the Hessian's",
        lambda step: max(error(step, lam, chart) for lam in (0.3, 1) for chart in CHARTS),
        1e-3,
        1e-6,
    )


@claim("Degeneracy: nullity 1, and p + 1 at λ = 0 and 1", example1, few_samples)
def degeneracy(plateau: Plateau) -> Evidence:
    probes.require_nonsingular(plateau)
    if plateau.problem.work * plateau.problem.size > 5e7:
        raise AssumptionError(
            "This problem is too large for a quick count at many digits. Call `nullity` yourself."
        )
    counts = [int(plateau.nullity(lam, digits=20)) for lam in (0.3, 0, 1)]
    wrong = np.not_equal(counts, [1, len(plateau.w) + 1, len(plateau.w) + 1]).sum()
    return Evidence(f"counts {counts} at λ = 0.3, 0, 1; wrong ones", wrong, 0)


@claim("Degeneracy: the zero eigenvalues fall with the precision, and the others stay")
def precision() -> Evidence:
    results = [example1().nullity(1, digits) for digits in (30, 60, 120)]
    zeros = ", ".join(mpmath.nstr(result.largest_zero, 1) for result in results)
    fell = all(int(r) == 2 and r.largest_zero < mpmath.mpf(10) ** -r.digits for r in results)
    moved = max(
        abs(a - b)
        for r in results
        for a, b in zip(r.eigenvalues[2:], results[0].eigenvalues[2:], strict=True)
    )
    return Evidence(
        f"at 30, 60, 120 digits they are {zeros}; the others move", float(moved) + (not fell), 1e-30
    )


@claim("Degeneracy: nullity 1 at λ = 1 - 1e-20, where float64 sees 2")
def beside_the_end() -> Evidence:
    plateau, distance = example1(), Fraction(1, 10**20)
    result = plateau.nullity(1 - distance)
    in_floats = np.sum(
        np.abs(np.linalg.eigvalsh(probes.scaled_hessian(plateau, float(1 - distance)))) < _FLAT
    )
    error = relative_error(float(result.smallest_nonzero), float(distance) * plateau.H.item())
    return Evidence(
        "the faint eigenvalue against 1e-20 H", error + (int(result) != 1) + (in_floats != 2), 1e-9
    )


@claim("Correction 4: a strict minimizer need not have a positive definite Hessian")
def strict_minimizer() -> Evidence:
    y, t = sp.symbols("y t")
    network, theta, inputs = Network([1, 1, 1], bias=False), np.array([0.5, 1.2]), np.linspace(-3, 3, 25)
    problem = Problem(network, Data(inputs, network.predict(theta, inputs)), sp.Lambda((y, t), (y - t) ** 4))
    ring = [
        radius * np.array([np.cos(a), np.sin(a)]) for radius in (1e-1, 1e-3) for a in np.arange(0, 6.3, 0.05)
    ]
    faults = sum(problem.loss(theta + offset) <= problem.loss(theta) for offset in ring)
    try:
        find_plateau(problem, theta + 0.01)
    except AssumptionError:
        pass
    else:
        faults += 1
    flat = np.sum(np.abs(np.linalg.eigvalsh(problem.hessian(theta))) < _FLAT)
    text = f"ℓ = (y-T)⁴ has a strict minimizer with {flat} zero eigenvalues, and is refused; exceptions"
    return Evidence(text, faults, 0, printed=float(flat))
