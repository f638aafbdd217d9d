"""Invariant manifolds and normal forms of any smooth flow or map, to any order. Knows nothing of networks."""

from symplateau.manifold.normal_form import NormalForm
from symplateau.manifold.of_field import manifold_of_field
from symplateau.manifold.reduce import center_manifold, invariant_manifold
from symplateau.manifold.result import CenterManifold, InvariantManifold
from symplateau.manifold.verdict import Case, Stability

__all__ = [
    "Case",
    "CenterManifold",
    "InvariantManifold",
    "NormalForm",
    "Stability",
    "center_manifold",
    "invariant_manifold",
    "manifold_of_field",
]
