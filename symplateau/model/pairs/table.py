"""The table of integrals for all pairs of two lists of units, in any domain or as truncated series."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from symplateau.errors import AssumptionError
from symplateau.model.nonlinearities import Activation
from symplateau.model.pairs.closed import closed_table
from symplateau.model.pairs.forms import closed_form, has_closed_form
from symplateau.model.pairs.geometry import Geometry, Table, resolved
from symplateau.model.pairs.hermite import hermite_table
from symplateau.model.pairs.panels import panel_table
from symplateau.model.pairs.projection import Projection
from symplateau.model.protocols import ROUNDINGS
from symplateau.series.domains import Domain
from symplateau.series.series import Series
from symplateau.validation import EPS

# Neighbouring units of one activation, with whether their means are 0 at any θ, and where they lie.
Runs = Sequence[tuple[tuple[Activation, bool], slice]]


def pair_table(
    rows: Runs, columns: Runs, pair: Geometry, order: int, domain: Domain, digits: int
) -> tuple[Table, float]:
    """The entries with j + k + m + n ≤ order, and the relative error of the rules that were needed."""
    if isinstance(pair.cross, Series):
        constants = Geometry(*(part.constant for part in pair[:5]))
        table, error = pair_table(
            rows, columns, constants, order + 2 * pair.cross.basis.order, domain, digits
        )
        return _series_table(table, pair), error
    if len(rows) == len(columns) == 1:
        return _block(rows[0][0], columns[0][0], pair, order, domain, digits)
    blocks = [
        (where, *_block(first, second, pair.block(*where), order, domain, digits))
        for first, in_rows in rows
        for second, in_columns in columns
        for where in [(in_rows, in_columns)]
    ]

    @functools.cache
    def entry(*key: int) -> Any:
        values = np.empty_like(pair.cross)
        for where, table, _ in blocks:
            values[where] = table(*key)
        return values

    return entry, max(error for *_, error in blocks)


def _block(
    row: tuple[Activation, bool],
    column: tuple[Activation, bool],
    pair: Geometry,
    order: int,
    domain: Domain,
    digits: int,
) -> tuple[Table, float]:
    first, second = row[0], column[0]
    if has_closed_form(first, second):
        forms: Any = closed_form(first), closed_form(second)
        return closed_table(forms[0], forms[1], pair, row[1] and column[1], order, domain), 0.0
    if domain.target == "ball":
        raise AssumptionError(f"The integrals of {first.name} with {second.name} have no closed form.")
    projected = isinstance(second, Projection)
    if (
        first.smooth
        and second.smooth
        and not projected
        and (found := hermite_table(first, second, pair, order, domain, digits))
    ):
        return resolved(found[0], pair.slope), found[1]
    # The other rules run only in floats, and their error says so.
    floats: Any = (None if part is None else np.asarray(part, float) for part in pair)
    pair = Geometry(*floats)
    if isinstance(second, Projection):
        table, error = resolved(second.table(first, pair, order), None), second.error
    else:
        table, error = panel_table(first, second, pair, order)
    return lambda *key: domain.from_floats(table(*key)), max(error, ROUNDINGS * EPS)


def _series_table(table: Table, pair: Any) -> Table:
    """By Price's theorem, a change of the geometry acts as the exponential of derivatives in the means."""
    changes = {(1, 0): pair.mean_a, (0, 1): pair.mean_b, (2, 0): pair.var_a * 0.5, (0, 2): pair.var_b * 0.5}
    changes = {
        key: part.like(part.coefficients.copy()) for key, part in (changes | {(1, 1): pair.cross}).items()
    }
    for part in changes.values():
        part.coefficients[0] = 0
    changes = {key: part for key, part in changes.items() if part.coefficients.astype(bool).any()}
    one = pair.cross.fixed(np.ones(pair.cross.shape, int))
    total, power = {(0, 0): one}, {(0, 0): one}
    for degree in range(1, pair.cross.basis.order + 1):
        following: dict[tuple[int, int], Series] = {}
        for (i, j), term in power.items():
            for (di, dj), change in changes.items():
                product, key = term * change.like(change.coefficients / degree), (i + di, j + dj)
                following[key] = following[key] + product if key in following else product
        power = following
        total |= {key: total[key] + term if key in total else term for key, term in power.items()}

    @functools.cache
    def plain(j: int, k: int) -> Series:
        return one.like(sum(term.coefficients * table(j + i, k + n, 0, 0) for (i, n), term in total.items()))

    return resolved(plain, None)
