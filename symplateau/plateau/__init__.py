"""The analysis of a singular line."""

from symplateau.plateau.line import Plateau, find_plateau
from symplateau.plateau.rule import Verdict

__all__ = ["Plateau", "Verdict", "find_plateau"]
