"""Every minimizer, on one scaled and metered view of an objective."""

from symplateau.optimize.driver import Run, descend
from symplateau.optimize.lbfgs import LBFGS
from symplateau.optimize.metered import Meter, Metered
from symplateau.optimize.minimum import Minimum, local_minimum, newton_search, search_minimum
from symplateau.optimize.momentum import GradientDescent
from symplateau.optimize.newton import Newton
from symplateau.optimize.scg import SCG

__all__ = [
    "LBFGS",
    "SCG",
    "GradientDescent",
    "Meter",
    "Metered",
    "Minimum",
    "Newton",
    "Run",
    "descend",
    "local_minimum",
    "newton_search",
    "search_minimum",
]
