"""Break one function of the package, and run a claim on what is left.

`python tests/mutations.py` does that for each row of `MUTATIONS`, and prints the statuses as JSON. Each row
runs in a fork, so that nothing which a broken function has cached outlives it.
"""

import dataclasses
import functools
import inspect
import json
import multiprocessing
import pkgutil
import sys

import numpy as np
import sympy as sp
from mutation_table import MUTATIONS

from symplateau import claims

CHANGES = {
    "flip": lambda x: -x,
    "grow": lambda x: x * 9 / 8,
    "shift": lambda x: x + 1 / 8,
    "one": lambda x: 1,
    "ones": lambda x: np.ones(1),
}


def changed(value, change):
    """`value` with `change` applied to its real numbers: all of them, or those of its first part."""
    if isinstance(value, int | float | str | sp.Expr) or (
        isinstance(value, np.ndarray) and value.dtype.kind in "fO"
    ):
        return change(value)
    if dataclasses.is_dataclass(value):
        name = dataclasses.fields(value)[0].name
        return dataclasses.replace(value, **{name: changed(getattr(value, name), change)})
    if isinstance(value, tuple | list) and value:
        return rebuilt(value, 0, change)
    return value


def rebuilt(parts, index, change):
    items = [*parts[:index], changed(parts[index], change), *parts[index + 1 :]]
    return type(parts)(*items) if hasattr(parts, "_fields") else type(parts)(items)


def mutate(target, change, part=None):
    """From now on, `target` ("module:name") returns a changed result, or a changed `part` of it."""
    module, _, name = f"symplateau.{target}".partition(":")
    holder = pkgutil.resolve_name(f"{module}:{name.rpartition('.')[0]}")
    right = inspect.getattr_static(holder, name.rpartition(".")[2])

    @functools.wraps(right)
    def wrong(*arguments, **options):
        result = right(*arguments, **options)
        return changed(result, CHANGES[change]) if part is None else rebuilt(result, part, CHANGES[change])

    for place in [holder, *(m for key, m in sys.modules.items() if key.startswith("symplateau"))]:
        for key, value in list(vars(place).items()):
            if value is right:
                setattr(place, key, wrong)


def key_of(claim):
    return f"{claim.topic}.{claim.check.__name__}"


def outcome(key, *mutation):
    """The status of a claim under a mutation, and whether it measured an error or only raised one."""
    (claim,) = (claim for claim in claims.all_claims() if key_of(claim) == key)
    mutate(*mutation)
    result = claims.run_claim(dataclasses.replace(claim, cases=claim.cases[:1]), None)
    return result.status, result.error is not None


if __name__ == "__main__":
    for claim in claims.all_claims():
        for case in claim.cases[:1]:
            case()  # found by the sound code, and shared by every fork
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        found = pool.starmap(outcome, [(key, *mutation) for key, mutation in MUTATIONS.items()], chunksize=1)
    print(json.dumps(dict(zip(MUTATIONS, found, strict=True))))
