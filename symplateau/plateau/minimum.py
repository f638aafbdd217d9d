"""The minimizer as `diagnosis` reads it."""

from symplateau import optimize
from symplateau.model import Problem
from symplateau.validation import Array

descend = optimize.newton_search


class Minimum(optimize.Minimum):
    @property
    def doubt(self) -> Array:
        return self.displacements.sum(axis=0)


def certify(problem: Problem, theta: Array, start: Array) -> Minimum:
    return Minimum(**vars(optimize.local_minimum(problem, theta, start)))
