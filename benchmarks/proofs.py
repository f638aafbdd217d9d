"""The time of `prove` at 30 digits. No other tool does this, so there is no peer."""

import time

import numpy as np

import symplateau as spl
from symplateau.claims.teachers import safran_shamir


def samples():
    rng = np.random.default_rng(0)
    network, inputs = spl.Network([3, 4, 1], bias="hidden"), rng.normal(size=(1000, 3))
    theta = 2 * network.initialize(1)
    problem = spl.Problem(
        network, spl.Data(inputs, network.predict(theta, inputs) + rng.normal(size=(1000, 1)) / 100)
    )
    return (spl.find_plateau(problem, theta),)


CASES = {
    "Example 1": lambda: (spl.examples.example1(),),
    "Example 2": lambda: (spl.examples.example2(),),
    "Safran and Shamir's minimum": safran_shamir,
    "1,000 samples, 20 parameters": samples,
}

print("| Proof | First call | Second call |\n| --- | --- | --- |")
for name, make in CASES.items():
    arguments, times = make(), []
    for _ in range(2):
        start = time.perf_counter()
        assert spl.prove(*arguments).verdict == "minimum"
        times.append(time.perf_counter() - start)
    print(f"| {name} | {times[0]:.2g} s | {times[1]:.2g} s |")
