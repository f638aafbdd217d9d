"""Plots of any plateau. Each takes Matplotlib axes, or makes its own, and returns them."""

from symplateau.plots.branches import bifurcation_diagram
from symplateau.plots.diagnosis import report
from symplateau.plots.fits import fit, teacher
from symplateau.plots.line import escape, singular_line
from symplateau.plots.overlaps import overlaps
from symplateau.plots.paths import coordinates, drift_plane, phase_plane, slow_plane
from symplateau.plots.portrait import manifold_portrait
from symplateau.plots.spectrum import spectrum

__all__ = [
    "bifurcation_diagram",
    "coordinates",
    "drift_plane",
    "escape",
    "fit",
    "manifold_portrait",
    "overlaps",
    "phase_plane",
    "report",
    "singular_line",
    "slow_plane",
    "spectrum",
    "teacher",
]
