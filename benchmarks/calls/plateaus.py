"""The plateau of one tanh unit in three inputs, and the dynamics beside it."""

import math
import os

import numpy as np

import symplateau as spl
from calls import Job, Peer, with_limit, with_peer
from calls.networks import scipy_minimizers
from calls.problems import POINTS, SAMPLES, START, beside, one_unit, plateau, regression

RATE = 0.003


def on_plateau(samples, ours, peer):
    """Each call of ours gets a new plateau, as a plateau keeps what it has worked out."""
    line = plateau(samples)
    return Job(ours, lambda result: peer(line, result), lambda: (plateau(samples),))


def search(name, shares):
    @with_peer(name, "SciPy's best search alone, on JAX's derivatives", *SAMPLES)
    def prepare(samples):
        narrow = one_unit(samples)

        def ours():
            return float(spl.find_plateau(narrow, START, copies=len(shares)).classify(shares) == "saddle")

        def peer(_):
            target = narrow.loss(plateau(samples).minimum.theta) * (1 + 1e-12)
            return scipy_minimizers(narrow, START, target, ["L-BFGS-B", "BFGS", "trust-exact"])

        return Job(ours, peer)


search("find_plateau, classify", [1.4, -0.4])
search("find_plateau with five copies, classify", [0.5, 0.4, 0.3, 0.2, -0.4])


@with_peer("linearization", "Jitted `jax.hessian`, in the chart", *SAMPLES)
def linearization(samples):
    def peer(line, _):
        from calls.in_jax import chart, in_each_layout, jax

        to_xi, to_theta = chart(line)

        def in_chart(loss):
            return lambda t, *data: (
                jax.jacfwd(to_xi)(t) @ jax.hessian(loss)(t, *data) @ jax.jacfwd(to_theta)(to_xi(t))
            )

        return Peer(in_each_layout(line.problem, in_chart, line.theta(0.3)), 1e-8)

    return on_plateau(samples, lambda line: line.linearization(0.3), peer)


@with_peer("unstable_directions", "`eigh` of jitted `jax.hessian`", *SAMPLES)
def unstable_directions(samples):
    def peer(line, rates):
        from calls.in_jax import in_each_layout, jax

        calls = in_each_layout(line.problem, jax.hessian, line.theta(1.4))
        return Peer([lambda call=call: -np.linalg.eigh(call())[0][: len(rates)] for call in calls], 1e-7)

    return on_plateau(samples, lambda line: line.unstable_directions(1.4).rates, peer)


@with_peer("to_xi, to_theta", "Jitted JAX", *POINTS)
def charts(points):
    line = plateau(100)
    theta = spl.examples.starts(line, points)

    def peer(_):
        from calls.in_jax import chart, jax

        to_xi, to_theta = map(jax.jit, chart(line))
        return Peer(lambda: np.asarray(to_theta(to_xi(theta))))

    return Job(lambda: line.to_theta(line.to_xi(theta)), peer)


@with_limit("Plateau.center_manifold", "a gradient in jitted JAX for each monomial", *SAMPLES)
def center_manifold(samples):
    def limit(line, _):
        from calls.in_jax import passes

        return passes(line.problem, line.theta(1), math.comb(len(line.w) + 1 + 3, 3))

    return on_plateau(samples, lambda line: line.center_manifold(order=3).graph, limit)


@with_peer("drift", "Monte Carlo in jitted JAX, scaled to the same error", *SAMPLES)
def drift(samples):
    def peer(line, derived):
        from calls.in_jax import online_rates

        runs = 30
        rates = online_rates(line, RATE, runs)
        noise = np.linalg.norm(rates().std(axis=0)) / runs**0.5
        error = np.linalg.norm(np.hstack(line.drift(RATE).error))
        return Peer(
            lambda: rates().mean(axis=0), (error + 4 * noise) / np.abs(derived).max(), (noise / error) ** 2
        )

    return on_plateau(samples, lambda line: np.hstack(line.drift(RATE)), peer)


@with_peer("escape_time", "The full flow to 5%, by LSODA on JAX's derivatives", *SAMPLES)
def escape_time(samples):
    def peer(line, time):
        from scipy.integrate import solve_ivp

        from calls.in_jax import jax, jitted, quickest

        loss, _, data = quickest(line.problem, start := beside(line))
        gradient, hessian = jitted(jax.grad(loss), data), jitted(jax.hessian(loss), data)

        def apart(_, theta):
            return np.linalg.norm(theta[:4] - theta[4:8]) - 0.1

        def solve(rtol):
            options = {"events": apart, "jac": lambda _, t: -hessian(t), "rtol": rtol, "atol": rtol * 1e-3}
            return solve_ivp(lambda _, t: -gradient(t), (0, 1e7), start, "LSODA", **options).t[-1]

        apart.terminal = True
        rtol = next(rtol for rtol in 10.0 ** -np.arange(3, 10) if abs(solve(rtol) / time - 1) < 0.05)
        return Peer(lambda: solve(rtol), 0.05)

    return on_plateau(samples, lambda line: line.escape_time(beside(line)), peer)


@with_peer("flow", "Tsit5 or LSODA on JAX's derivatives, at our error", *SAMPLES)
def flow(samples):
    line, times = plateau(samples), np.linspace(0, 1e3, 201)
    problem, starts = line.problem, beside(line)[None]

    def peer(path):
        from flow import TOLERANCES, solvers

        from calls.in_jax import case_of

        runs = solvers(case_of(problem), problem, starts, times)
        exact = runs.pop("ours")(1e-13)
        error = max(np.abs(path - exact).max(), 1e-8)

        def loosest(run):
            rtol = next((rtol for rtol in TOLERANCES[::2] if np.abs(run(rtol) - exact).max() <= error), None)
            return lambda: rtol and run(rtol)

        return Peer([loosest(run) for run in runs.values()], 2 * error / np.abs(path).max())

    return Job(lambda: spl.flow(problem, starts, times, progress=False).theta, peer)


@with_peer("simulate, 20 × 200 steps", "Jitted JAX", *SAMPLES)
def simulate(samples):
    line, steps = plateau(samples), 200
    problem, starts = line.problem, spl.examples.starts(line, 20)

    def peer(_):
        from simulate import forms, jax_descent

        from calls.in_jax import case_of, jax

        case = case_of(problem, steps, rate=RATE)
        runs = [jax.jit(jax_descent(case, problem, form)) for form in forms(case)]
        return Peer([lambda run=run: np.asarray(run(starts)) for run in runs])

    return Job(
        lambda: spl.simulate(problem, starts, steps, RATE, record_every=steps, progress=False).theta[:, -1],
        peer,
    )


@with_limit(
    "verify(plateau)", "its Monte Carlo of the drift alone, in jitted JAX", "samples", (30, 300, 3_000)
)
def verify(samples):
    def limit(line, _):
        from calls.in_jax import online_rates

        rate = min(0.05, 0.1 / np.linalg.eigvalsh(line.minimum.hessian)[-1])
        return Peer(online_rates(line, rate, 150), repeats=10)

    return on_plateau(samples, spl.verify, limit)


@with_limit("diagnose, escape", "the passes that it reports, in jitted JAX", *SAMPLES)
def escape(samples):
    def limit(line, move):
        from calls.in_jax import passes

        return passes(line.problem, beside(line), move.cost)

    return on_plateau(samples, lambda line: spl.diagnose(line.problem, beside(line)).move, limit)


@with_peer("prescribe_H", "NumPy's `lstsq` for the targets alone", *SAMPLES)
def prescribe(samples):
    inputs, theta, H = regression(samples)[0], np.array([0.2, 1, -0.5, 0.7, 0, 1]), 1e-4 * np.eye(4)
    network, (i, j) = spl.Network([3, 1, 1]), np.triu_indices(4)

    def script():
        x, (bias, v) = np.vstack([np.ones(samples), inputs.T]), theta[4:]
        h = np.tanh(theta[:4] @ x)
        slope = v * (1 - h * h)
        features = np.vstack([slope * x, x[0], h, -2 * h * slope * x[i] * x[j]])
        return bias + v * h - np.linalg.lstsq(features, samples * np.r_[np.zeros(6), H[i, j]])[0]

    return Job(
        lambda: np.ravel(spl.prescribe_H(network, theta, inputs, H).targets), lambda _: Peer(script, 1e-8)
    )


@with_peer("survey", "One search a teacher by SciPy, on JAX's derivatives", "teachers", (1, 10, 100))
def survey(teachers):
    def ours():
        cases = spl.survey(teachers, ["erf"], [2], progress=False).cases
        return np.mean([case.outcome not in ("positive", "negative") for case in cases])

    def peer(_):
        from scipy.optimize import minimize

        from calls.in_jax import jax, jnp

        def loss(theta, x, y):
            sums = theta[:3] @ x
            return ((theta[3] + theta[4] * jax.lax.erf(sums) - y) ** 2).mean() / 2

        def eigenvalues(theta, x, y):
            sums, residual = theta[:3] @ x, theta[3] + theta[4] * jax.lax.erf(theta[:3] @ x) - y
            return jnp.linalg.eigvalsh((residual * sums * jnp.exp(-(sums**2)) * x) @ x.T)

        both, eigenvalues = jax.jit(jax.value_and_grad(loss)), jax.jit(eigenvalues)
        teacher = spl.Network([2, 3, 1], "erf")

        def is_indefinite(seed, method):
            rng = np.random.default_rng(seed)
            inputs = rng.normal(size=(1_000, 2))
            y = teacher.predict(2 * teacher.initialize(seed), inputs)[:, 0]
            data = jnp.asarray(np.vstack([np.ones(1_000), inputs.T])), jnp.asarray(y)

            def objective(theta):
                return tuple(map(np.asarray, both(theta, *data)))

            end = minimize(objective, rng.normal(size=5) / 2, jac=True, method=method, tol=1e-9).x
            values = np.asarray(eigenvalues(end, *data))
            return values[0] * values[-1] < 0

        def share(method):
            return np.mean([is_indefinite(seed, method) for seed in range(teachers)])

        return Peer([lambda: share("BFGS"), lambda: share("L-BFGS-B")], 0.2)  # its teachers are other draws

    return Job(ours, peer)


@with_limit("plots", "Matplotlib's rendering of the finished figure", "starts", (2, 20, 200))
def plots(starts):
    line = plateau(100)
    run = spl.simulate(line.problem, spl.examples.starts(line, starts), 2_000, progress=False)

    def draw():
        from matplotlib.figure import Figure

        figure = Figure()
        axes = figure.subplots(2, 4).ravel()
        spl.plots.singular_line(line, axes[0])
        spl.plots.slow_plane(line, run, axes[1])
        spl.plots.phase_plane(line, run, axes[2])
        spl.plots.escape(line, beside(line), axes[3])
        spl.plots.coordinates(line, run, axes[4:])
        figure.savefig(os.devnull, format="png")
        return figure

    return Job(draw, lambda figure: Peer(lambda: figure.savefig(os.devnull, format="png")))
