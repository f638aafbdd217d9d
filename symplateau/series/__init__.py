"""Monomials and truncated series, over a named domain of numbers."""
