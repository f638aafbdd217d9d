"""Center manifolds of any smooth flow or map, to any order. Knows nothing of networks."""

from symplateau.manifold.of_field import manifold_of_field
from symplateau.manifold.reduce import center_manifold
from symplateau.manifold.result import CenterManifold
from symplateau.manifold.stability import Stability

__all__ = ["CenterManifold", "Stability", "center_manifold", "manifold_of_field"]
