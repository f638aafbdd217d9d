"""Hessian products compiled by Numba: cache-sized blocks of samples, in threads."""

from symplateau.model.fused.product import FusedProduct

__all__ = ["FusedProduct"]
