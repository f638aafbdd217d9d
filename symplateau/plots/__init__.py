"""Plots of any plateau. Each takes Matplotlib axes, or makes its own, and returns them."""

from symplateau.plots.diagnosis import report
from symplateau.plots.fits import fit, teacher
from symplateau.plots.line import escape, singular_line
from symplateau.plots.overlaps import overlaps
from symplateau.plots.paths import coordinates, drift_plane, phase_plane, slow_plane
from symplateau.plots.spectrum import spectrum

__all__ = [
    "coordinates",
    "drift_plane",
    "escape",
    "fit",
    "overlaps",
    "phase_plane",
    "report",
    "singular_line",
    "slow_plane",
    "spectrum",
    "teacher",
]
