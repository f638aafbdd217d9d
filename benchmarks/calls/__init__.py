"""The rows of everything.py. A row is a function from a size to a `Job`.

Peers import their libraries inside functions, so that those count in neither our first call nor our memory.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

MODULES = "networks", "spectra", "plateaus", "digits", "gaussian", "manifolds", "formulas", "models"
ROWS = {}


class Peer(NamedTuple):
    calls: Any  # one call, or a list of ways to do the job
    tolerance: float = 1e-10  # on the difference from our result, relative to its largest entry
    repeats: float = 1  # how many such calls the job takes


class Job(NamedTuple):
    ours: Callable
    peer: Callable[[Any], Peer]  # it is given our result
    fresh: Callable[[], tuple] = (
        tuple  # new arguments for each call of ours, so that none finds a kept answer
    )


class Row(NamedTuple):
    against: str
    unit: str
    sizes: tuple
    prepare: Callable[[int], Job]
    is_limit: bool


def with_peer(name, against, unit, sizes, is_limit=False):
    def register(prepare):
        ROWS[name] = Row(against, unit, sizes, prepare, is_limit)
        return prepare

    return register


def with_limit(name, against, unit, sizes):
    return with_peer(name, against, unit, sizes, is_limit=True)
