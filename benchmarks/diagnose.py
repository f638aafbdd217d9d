"""The time and memory of `diagnose` at 100,000 parameters and 10,000 samples."""

import resource

import numpy as np
from timing import duration, header, once, row

import symplateau as spl
from symplateau.plateau.shares import split_unit

SAMPLES = 10_000


def near_minimum(sizes, rng):
    """A network at a critical point: its targets carry noise that no weight can reduce, to first order.

    Each input occurs twice with opposite noise, and the copies lie a little apart, so it is only nearly so.
    """
    network = spl.Network(sizes)
    theta = network.initialize(1)
    inputs = rng.normal(size=(SAMPLES // 2, sizes[0]))
    inputs = np.vstack([inputs, inputs + 1e-3 * rng.normal(size=inputs.shape)])
    noise = 0.3 * rng.normal(size=(SAMPLES // 2, sizes[-1]))
    return network, theta, spl.Data(inputs, network.predict(theta, inputs) + np.vstack([noise, -noise]))


def cases(sizes, rng):
    network, theta, data = near_minimum(sizes, rng)
    wider = network.resized(0, sizes[1] + 1)
    merged = split_unit(network, theta, 0, 3, 0.3) + 1e-6 * rng.normal(size=wider.size)
    yield "untrained", spl.Problem(network, data), network.initialize(2)
    yield "near a critical point", spl.Problem(network, data), theta
    yield "near one, with a merged pair", spl.Problem(wider, data), merged


def main():
    titles = (
        "Network",
        "Parameters",
        "Point",
        "Status",
        "Merged",
        "diagnose",
        "escape",
        "Passes",
        "Peak memory",
    )
    header(*titles)
    rng = np.random.default_rng(0)
    for sizes in ([200, 500, 1], [100, 270, 260, 10]):
        for name, problem, theta in cases(sizes, rng):
            seconds, report = once(lambda: spl.diagnose(problem, theta))  # noqa: B023
            more, move = once(lambda: report.move)  # noqa: B023
            assert move is None or problem.loss(report.escape()) < problem.loss(theta)
            merged = [finding.units for finding in report.findings if finding.kind == "merged"]
            assert merged == ([(3, 4)] if "merged" in name else [])
            memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            shape = "-".join(map(str, problem.network.sizes))
            figures = duration(seconds), duration(more), f"{report.cost:.0f}", f"{memory:.2f} GB"
            row(shape, f"{problem.size:,}", name, report.status, len(merged), *figures)


if __name__ == "__main__":
    main()
