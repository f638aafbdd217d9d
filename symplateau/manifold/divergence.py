"""Whether a computed series looks divergent."""

import numpy as np


def appears_to_diverge(sizes: list[float]) -> bool:
    """Whether the ratios of successive terms keep growing, as they do under a factorial.

    `sizes[k]` is the logarithm of the largest coefficient of degree k, and -inf if there is none.
    """
    degrees = [k for k, size in enumerate(sizes) if k > 1 and np.isfinite(size)]
    if len(degrees) < 4:
        return False
    ratios, ends = np.diff([sizes[k] for k in degrees]), np.log(degrees[1:])
    recent = slice(-max(3, len(ratios) // 2), None)
    if np.ptp(np.diff(degrees)[recent]) or np.any(np.diff(ratios[recent]) <= 0):
        return False
    return bool(np.polyfit(ends[recent], ratios[recent], 1)[0] > 0.75)
