"""Monte Carlo against the derived drift and its error. These are not timings."""

import numpy as np
from timing import header, row

from symplateau import examples
from symplateau.claims.predictions import measured_drift

header("Problem", "ε", "Constant", "Derived", "Monte Carlo, 8,000 runs")
for name, plateau in (("Example 1", examples.example1()), ("Example 2", examples.example2())):
    for rate in (0.05, 0.0125):
        derived, labels = plateau.drift(rate), [*(f"C1[{i}]" for i in range(len(plateau.w))), "C2"]
        columns = np.hstack(derived), np.hstack(derived.error), *measured_drift(plateau, rate, runs=8_000)
        for label, value, bar, mean, error in zip(labels, *columns, strict=True):
            row(name, rate, label, f"{value:.3e} ± {bar:.0e}", f"{mean:.3e} ± {error:.0e}")
