"""Local bifurcations of any smooth flow or map, read from the normal form on its center manifold."""

from symplateau.bifurcations.analysis import bifurcation
from symplateau.bifurcations.branches import Orbit
from symplateau.bifurcations.result import Bifurcation

__all__ = ["Bifurcation", "Orbit", "bifurcation"]
