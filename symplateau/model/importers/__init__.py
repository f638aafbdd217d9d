"""Read a model of scikit-learn, PyTorch or JAX as an objective and a θ, and write a θ back."""

from symplateau.model.importers.jax import from_jax, to_jax
from symplateau.model.importers.pytorch import from_torch, to_torch
from symplateau.model.importers.scikit import from_sklearn, to_sklearn

__all__ = ["from_jax", "from_sklearn", "from_torch", "to_jax", "to_sklearn", "to_torch"]
