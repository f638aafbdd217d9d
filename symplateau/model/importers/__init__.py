"""Read a scikit-learn or PyTorch network as a Problem and a θ, and write a θ back."""

from symplateau.model.importers.pytorch import from_torch, to_torch
from symplateau.model.importers.scikit import from_sklearn, to_sklearn

__all__ = ["from_sklearn", "from_torch", "to_sklearn", "to_torch"]
