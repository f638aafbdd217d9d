"""Monte Carlo against the derived drift, for docs/plateaus.md. These are ratios, not timings."""

import numpy as np
from timing import header, row

from symplateau import examples
from symplateau.claims.predictions import measured_drift

header("Problem", "ε", r"\|C1\|", "C2")
for name, plateau in (("Example 1", examples.example1()), ("Example 2", examples.example2())):
    for rate in (0.05, 0.0125):
        (mean, error), derived = measured_drift(plateau, rate, runs=8_000), plateau.drift(rate)
        cells = (
            f"{np.linalg.norm(mean[part]) / size:.3f} ± {np.linalg.norm(error[part]) / size:.3f}"
            for part, size in zip((slice(-1), slice(-1, None)), map(np.linalg.norm, derived), strict=True)
        )
        row(name, rate, *cells)
