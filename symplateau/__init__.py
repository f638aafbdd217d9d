"""Derive, verify and apply the theory of training plateaus; center manifolds of any system."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that importing the package costs neither SymPy, SciPy nor Numba.
_MODULES = {
    "claims": "verify",
    "curvature": "Adaptive Jacobi extreme_eigenpairs girard power_method spectral_density",
    "diagnosis": "NoEscapeError diagnose",
    "dynamics.flows": "flow",
    "dynamics.minimizers": "minimize",
    "dynamics.simulation": "simulate",
    "errors": "AssumptionError ConvergenceError InputError LimitError MissingExtraError NonFiniteError "
    "SymplateauError",
    "estimate": "Estimate",
    "manifold": "CenterManifold Stability center_manifold",
    "model": "Data Network Problem",
    "model.importers": "from_sklearn from_torch to_sklearn to_torch",
    "plateau": "Plateau Verdict find_plateau",
    "plateau.prescription": "prescribe_H",
    "plateau.survey": "survey",
    "symbolic.generate": "generate_kernels",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = sorted(_HOMES)

if TYPE_CHECKING:  # the same names, for type checkers and editors
    from symplateau.claims import verify
    from symplateau.curvature import (
        Adaptive,
        Jacobi,
        extreme_eigenpairs,
        girard,
        power_method,
        spectral_density,
    )
    from symplateau.diagnosis import NoEscapeError, diagnose
    from symplateau.dynamics.flows import flow
    from symplateau.dynamics.minimizers import minimize
    from symplateau.dynamics.simulation import simulate
    from symplateau.errors import (
        AssumptionError,
        ConvergenceError,
        InputError,
        LimitError,
        MissingExtraError,
        NonFiniteError,
        SymplateauError,
    )
    from symplateau.estimate import Estimate
    from symplateau.manifold import CenterManifold, Stability, center_manifold
    from symplateau.model import Data, Network, Problem
    from symplateau.model.importers import from_sklearn, from_torch, to_sklearn, to_torch
    from symplateau.plateau import Plateau, Verdict, find_plateau
    from symplateau.plateau.prescription import prescribe_H
    from symplateau.plateau.survey import survey
    from symplateau.symbolic.generate import generate_kernels


def __getattr__(name: str) -> Any:
    if name in ("kernels", "plots", "examples"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
