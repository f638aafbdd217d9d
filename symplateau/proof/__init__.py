"""Theorems about one problem, proved in ball arithmetic."""

from symplateau.proof.prover import prove
from symplateau.proof.results import PlateauProof, Proof

__all__ = ["PlateauProof", "Proof", "prove"]
