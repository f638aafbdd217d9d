"""Networks, data, and the loss of one on the other."""

from symplateau.model.data import Data
from symplateau.model.network import Network
from symplateau.model.nonlinearities import Activation, Loss
from symplateau.model.problem import Problem
from symplateau.model.protocols import Objective, UnitLayer

__all__ = ["Activation", "Data", "Loss", "Network", "Objective", "Problem", "UnitLayer"]
