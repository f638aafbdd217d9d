"""Spectra, estimators and preconditioners of symmetric operators. Nothing here knows of networks."""

from symplateau.curvature.adaptive import Adaptive
from symplateau.curvature.density import SpectralDensity, spectral_density
from symplateau.curvature.eigenpairs import ExtremeEigenpairs, UnresolvedSpectrumError, extreme_eigenpairs
from symplateau.curvature.estimators import EigenvalueMoments, estimate_diagonal, estimate_trace, girard
from symplateau.curvature.operators import SymmetricOperator, as_operator
from symplateau.curvature.power import Eigenpair, power_method
from symplateau.curvature.preconditioners import Jacobi

__all__ = [
    "Adaptive",
    "Eigenpair",
    "EigenvalueMoments",
    "ExtremeEigenpairs",
    "Jacobi",
    "SpectralDensity",
    "SymmetricOperator",
    "UnresolvedSpectrumError",
    "as_operator",
    "estimate_diagonal",
    "estimate_trace",
    "extreme_eigenpairs",
    "girard",
    "power_method",
    "spectral_density",
]
