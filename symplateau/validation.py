"""Small validators that name the argument, and the array type that they return."""

import itertools
import math
import numbers
from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from symplateau.errors import InputError, LimitError, NonFiniteError

Array = NDArray[Any]
T = TypeVar("T")

EPS = float(np.finfo(float).eps)
MAX_DENSE = 5_000  # rows of a dense square matrix: 200 MB
_MAX_ENTRIES = 10**9  # of a sparse matrix that is made dense: 8 GB


def real_array(value: Any, name: str, finite: bool = True) -> Array:
    """A finite, non-empty float64 array from any array-like; it may share memory with `value`.

    With `finite=False` the caller looks for NaN and inf itself.
    """
    if value is None or (
        type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value)
    ):
        raise NonFiniteError(f"`{name}` is None, or has masked entries; give a number for every one.")
    try:
        array = np.asarray(value if type(value) is np.ndarray else _dense(value))
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its dtype is {array.dtype}")
        array = array.astype(np.float64, copy=False)
    except LimitError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"`{name}` must be a rectangular array of real numbers: {error}") from None
    if array.size == 0:
        raise InputError(f"`{name}` is empty (shape {array.shape}).")
    if finite and np.count_nonzero(np.isfinite(array)) < array.size:
        index = [int(i) for i in np.argwhere(~np.isfinite(array))[0]]
        where = f" at index {index}" if index else ""
        raise NonFiniteError(f"`{name}` must be finite, but holds NaN or inf{where}.")
    return array


def _dense(value: Any) -> Any:
    """A sparse matrix or a PyTorch tensor as something that NumPy can read; anything else as it is."""
    if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
        return list(map(_dense, value))
    if hasattr(value, "toarray") and hasattr(value, "nnz"):
        within_limit(math.prod(value.shape), _MAX_ENTRIES, "numbers in a dense array", "Use fewer rows.")
        return value.toarray()
    if hasattr(value, "detach") and hasattr(value, "to_dense"):
        value = value.detach().to_dense().cpu()
        return (value.double() if value.is_floating_point() else value).numpy()
    return value


def aligned(**tables: Any) -> None:
    """Refuse pandas objects whose indexes hold the same labels in different orders, or different labels.

    Rows are paired by position. An index that only counts the rows says nothing against that.
    """
    indexed = {name: table.index for name, table in tables.items() if hasattr(table, "iloc")}
    for (name, index), (other_name, other) in itertools.combinations(indexed.items(), 2):
        if len(index) != len(other) or index.equals(other):
            continue
        counts_rows = any(list(labels) == list(range(len(labels))) for labels in (index, other))
        if not counts_rows or set(index) == set(other):
            raise InputError(
                f"`{name}` and `{other_name}` differ in their index, so their rows may not belong together. "
                f"Use {other_name}.loc[{name}.index] to pair them by label, or .to_numpy() by position."
            )


def vectors(value: Any, size: int, name: str) -> Array:
    """A `real_array` of shape (..., size)."""
    array = real_array(value, name)
    if array.ndim == 0 or array.shape[-1] != size:
        raise InputError(f"`{name}` must have shape (..., {size}), not {array.shape}.")
    return array


def vector(value: Any, size: int, name: str) -> Array:
    """A `real_array` of shape (size,)."""
    array = real_array(value, name)
    if array.shape != (size,):
        raise InputError(f"`{name}` must have shape ({size},), not {array.shape}.")
    return array


def mask(value: Any, size: int, name: str) -> Array:
    """A read-only array of `size` truth values; None is all false."""
    flags = np.zeros(size, bool) if value is None else (given := vector(value, size, name)) == 1
    if value is not None and (flags != given).any():
        raise InputError(f"`{name}` must hold True or False for each of the {size} entries, not indices.")
    flags.flags.writeable = False
    return flags


def table(value: Any, name: str, finite: bool = True) -> Array:
    """A `real_array` with one row for each sample; a flat one is a single column."""
    array = real_array(value, name, finite)
    if array.ndim not in (1, 2):
        raise InputError(f"`{name}` must have one row for each sample, not shape {array.shape}.")
    return array.reshape(len(array), -1)


def real(value: Any, name: str) -> float:
    """One finite real number."""
    if type(value) is float and math.isfinite(value):
        return value
    array = real_array(value, name)
    if array.ndim:
        raise InputError(f"`{name}` must be one number, not an array of shape {array.shape}.")
    return float(array)


def positive(value: Any, name: str) -> float:
    """One finite number above zero."""
    number = real(value, name)
    if number <= 0:
        raise InputError(f"`{name}` must be positive, not {number:g}.")
    return number


def integer(value: Any, name: str, least: int = 1, most: float = math.inf) -> int:
    """A whole number from `least` to `most`; a float such as 1e4 counts."""
    if type(value) is int and least <= value <= most:
        return value
    whole = isinstance(value, numbers.Real) and math.isfinite(value) and float(value).is_integer()
    if isinstance(value, bool) or not whole or not least <= value <= most:
        bounds = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"`{name}` must be an integer {bounds}, not {value!r}.")
    return int(value)


def choice(value: Any, options: Collection[T], name: str) -> T:
    """The member of `options` that equals `value`."""
    if isinstance(value, str) or np.asarray(value, dtype=object).ndim == 0:
        for option in options:
            if value == option:
                return option
    raise InputError(f"`{name}` must be one of {', '.join(map(repr, options))}; not {value!r}.")


def instance(value: Any, kind: type[T], name: str) -> T:
    """An instance of `kind`."""
    if kind not in type(value).__mro__ and not isinstance(value, kind):  # the second is slow for a protocol
        raise InputError(f"`{name}` must be a {kind.__name__}, not a {type(value).__name__}.")
    return value


def within_limit(size: float, limit: float, what: str, advice: str) -> None:
    """Refuse a job of `size` `what` past `limit`, before any of it is done."""
    if size > limit:
        raise LimitError(f"This needs {size:,.0f} {what}; the limit is {limit:,.0f}. {advice}")
