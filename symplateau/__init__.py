"""Derive, verify and apply the theory of training plateaus; center manifolds of any system."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that importing the package costs neither SymPy, SciPy nor Numba.
_PACKAGES = {
    "errors": "SymplateauError InputError NonFiniteError AssumptionError LimitError ConvergenceError "
    "MissingExtraError",
    "estimate": "Estimate",
    "manifold": "center_manifold CenterManifold Stability",
    "symbolic.generate": "generate_kernels",
    "curvature": "extreme_eigenpairs power_method spectral_density girard Jacobi Adaptive",
    "model": "Network Data Problem",
    "model.importers": "from_sklearn from_torch to_sklearn to_torch",
    "dynamics.simulation": "simulate",
    "dynamics.flows": "flow",
    "dynamics.minimizers": "minimize",
    "plateau": "find_plateau Plateau Verdict",
    "plateau.prescription": "prescribe_H",
    "plateau.survey": "survey",
    "diagnosis": "diagnose",
    "claims": "verify",
}
_HOMES = {name: home for home, names in _PACKAGES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("kernels", "plots", "examples"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
