"""Time every public call and command, at a small size, the usual one and ten times that.

Each row runs in a process of its own with an empty cache, so that "first" includes imports and
compilation, and the peak memory is the call's. Give words to run only the rows that contain one.
"""

import json
import os
import subprocess
import sys
import tempfile

from timing import duration, header, measure, once, row

import symplateau as spl

CASES = {}


def case(what, *sizes):
    """Register a function from a size to the call to time."""

    def register(prepare):
        CASES[prepare.__name__] = what, sizes, prepare
        return prepare

    return register


def regression(samples, inputs=3):
    import numpy as np

    rng = np.random.default_rng(2027)
    x = rng.normal(size=(samples, inputs))
    return x, np.arctan(x @ rng.normal(size=inputs) * 2 / inputs**0.5) + 0.3 * np.sin(2 * x[:, 0])


def network(units, samples=2_000):
    """Two hidden layers of SiLU units, and a random θ."""
    net = spl.Network([12, units, 24, 1], "silu")
    return spl.Problem(net, spl.Data(*regression(samples, 12))), net.initialize(1)


def one_unit(samples):
    return spl.Problem(spl.Network([3, 1, 1], "erf"), spl.Data(*regression(samples)))


def plateau(samples):
    return spl.find_plateau(one_unit(samples), [0, 0.3, 0.3, 0.3, 0, 1])


def beside(line):
    return line.theta(1.4) + 1e-3 * line.problem.network.initialize(0)


def on_network(call, sizes=(4, 100, 1_000)):
    def prepare(units):
        problem, theta = network(units)
        return lambda: call(problem, theta)

    return "first-layer units", sizes, prepare


def on_operator(call):
    def prepare(units):
        problem, theta = network(units, samples=300)
        operator = problem.hessian_operator(theta)
        return lambda: call(operator)

    return "first-layer units", (4, 30, 300), prepare


def on_plateau(call, sizes=(100, 1_000, 10_000)):
    def prepare(samples):
        line = plateau(samples)
        return lambda: call(line)

    return "samples", sizes, prepare


CASES |= {
    "loss": on_network(lambda p, theta: p.loss(theta)),
    "gradient": on_network(lambda p, theta: p.gradient(theta)),
    "hessian": on_network(lambda p, theta: p.hessian(theta), (2, 8, 80)),
    "hessian_operator": on_network(lambda p, theta: p.hessian_operator(theta) @ theta),
    "gauss_newton_operator": on_network(lambda p, theta: p.gauss_newton_operator(theta) @ theta),
    "hessian_diagonal": on_network(lambda p, theta: p.hessian_diagonal(theta)),
    "hessian_trace": on_network(lambda p, theta: p.hessian_trace(theta)),
    "finite_difference_product": on_network(lambda p, theta: p.finite_difference_product(theta, theta)),
    "minimize, 30 steps": on_network(lambda p, theta: spl.minimize(p, theta, steps=30)),
    "diagnose": on_network(lambda p, theta: spl.diagnose(p, theta), (4, 30, 300)),
    "extreme_eigenpairs": on_operator(lambda operator: spl.extreme_eigenpairs(operator)),
    "power_method": on_operator(lambda operator: spl.power_method(operator)),
    "girard": on_operator(lambda operator: spl.girard(operator)),
    "spectral_density": on_operator(lambda operator: spl.spectral_density(operator)),
    "find_plateau, classify": on_plateau(lambda line: plateau(len(line.narrow.data)).classify(0.5)),
    "linearization": on_plateau(lambda line: line.linearization(0.3)),
    "nullity": on_plateau(lambda line: line.nullity(0.3), (30, 300, 3_000)),
    "Plateau.center_manifold": on_plateau(lambda line: line.center_manifold().graph),
    "drift": on_plateau(lambda line: line.drift(0.005)),
    "escape_time": on_plateau(lambda line: line.escape_time(beside(line))),
    "flow": on_plateau(lambda line: spl.flow(line.problem, beside(line), 1e3)),
    "simulate, 20 × 2,000 steps": on_plateau(
        lambda line: spl.simulate(line.problem, [beside(line)] * 20, 2_000)
    ),
    "verify(plateau)": on_plateau(lambda line: spl.verify(line)),
    "escape": on_plateau(lambda line: spl.diagnose(line.problem, beside(line)).escape()),
}


@case("rows of 12", 100, 10_000, 100_000)
def Data(samples):
    inputs, targets = regression(samples, 12)
    return lambda: spl.Data(inputs, targets)


@case("inputs", 1, 3, 30)
def gaussian(inputs):
    import sympy as sp

    x = sp.symbols(f"x:{inputs}")
    return lambda: spl.Data.gaussian(sp.atan(sum(x) / inputs) + sp.sin(x[0]), x, cov=2)


@case("points", 10, 100_000, 1_000_000)
def to_xi_to_theta(points):
    line = plateau(100)
    theta = spl.examples.starts(line, points)
    return lambda: line.to_theta(line.to_xi(theta))


@case("points", 10, 100_000, 1_000_000)
def kernels(points):
    line, (u, c) = spl.examples.example2(), regression(points, 2)
    moments = line.v, line.H, line.P, line.Q, line.R, line.moment("T")
    return lambda: (spl.kernels.gelu_jet2(c), spl.kernels.reduced_at_1(u, c, *moments))


@case("terms", 1, 3, 30)
def generate_kernels(terms):
    import sympy as sp

    a = sp.Symbol("a")
    return lambda: spl.generate_kernels(sum(sp.tanh(a - k) / (k + 1) for k in range(terms)))


def chain(variables):
    import sympy as sp

    x = sp.symbols(f"x:{variables}")
    fast = [-(1 + k / 7) * x[k] + 0.3 * x[k - 1] + x[0] * sp.sin(x[k - 2]) for k in range(2, variables)]
    return [x[1] + x[0] * x[-1], -x[0] + x[1] * x[2], *fast], x


@case("variables, order 5", 3, 10, 100)
def center_manifold(variables):
    field, x = chain(variables)
    return lambda: spl.center_manifold(field, x, order=5).graph


@case("points", 3, 100, 1_000)
def lift_project_radius(points):
    manifold, (offsets, _) = spl.center_manifold(*chain(5), order=5), regression(points, 2)
    return lambda: (manifold.project(manifold.lift(offsets / 50) + 1e-3), manifold.radius())


@case("samples", 100, 1_000, 10_000)
def prescribe_H(samples):
    import numpy as np

    inputs, theta = regression(samples)[0], [0.2, 1, -0.5, 0.7, 0, 1]
    return lambda: spl.prescribe_H(spl.Network([3, 1, 1]), theta, inputs, 1e-3 * np.eye(4))


@case("teachers", 1, 10, 100)
def survey(teachers):
    return lambda: spl.survey(teachers, ["erf"], [2])


@case("units", 4, 100, 1_000)
def from_to_sklearn(units):
    from sklearn.neural_network import MLPRegressor

    x, y = regression(2_000, 12)
    model = MLPRegressor(hidden_layer_sizes=(units,), random_state=0).partial_fit(x, y)
    return lambda: spl.to_sklearn(model, spl.from_sklearn(model, x, y)[1])


@case("units", 4, 100, 1_000)
def from_to_torch(units):
    from torch import nn

    x, y = regression(2_000, 12)
    model = nn.Sequential(nn.Linear(12, units), nn.Tanh(), nn.Linear(units, 1))
    return lambda: spl.to_torch(model, spl.from_torch(model, x, y[:, None])[1])


@case("starts", 2, 50, 500)
def plots(starts):
    line = plateau(100)
    run = spl.simulate(line.problem, spl.examples.starts(line, starts), 2_000)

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

    return draw


COMMANDS = {
    "import symplateau": ["-c", "import symplateau"],
    **{
        f"symplateau {line}": ["-m", "symplateau", *line.split()]
        for line in ("--help", "verify", "derive --out out", "figures --out out")
    },
}


def run(arguments, folder):
    """The output of a fresh interpreter, and its peak memory in MB."""
    environment = os.environ | {
        "SYMPLATEAU_CACHE": folder,
        "PYTHONPATH": os.path.dirname(os.path.abspath(__file__)),
    }
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Failed: {arguments}")
    return output, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main(words):
    def wanted(names):
        return [name for name in names if not words or any(word in name for word in words)]

    header("Call", "Sizes", "First call", "Later calls", "Peak MB")
    for name in wanted(CASES):
        what, sizes, _ = CASES[name]
        results = []
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder:
                output, peak = run([os.path.abspath(__file__), "--one", name, str(size)], folder)
            results.append((*map(duration, json.loads(output)), f"{peak:.0f}"))
        row(
            f"`{name}`",
            " / ".join(f"{s:,}" for s in sizes) + f" {what}",
            *map(" / ".join, zip(*results, strict=True)),
        )

    header("Command", "First run", "Second run", "Peak MB")
    for name in wanted(COMMANDS):
        with tempfile.TemporaryDirectory() as folder:
            (first, (_, peak)), (second, _) = (once(lambda: run(COMMANDS[name], folder)) for _ in range(2))  # noqa: B023
        row(f"`{name}`", duration(first), duration(second), f"{peak:.0f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps(measure(CASES[sys.argv[2]][2](int(sys.argv[3])), seconds=0.3, least=1)[:2]))
    else:
        main(sys.argv[1:])
