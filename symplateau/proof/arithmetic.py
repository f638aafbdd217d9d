"""The operators that follow from +, *, negation and the reciprocal, for the numbers that only bound."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from flint import arb


class Arithmetic(ABC):
    """An element of an object array. With a whole array it steps back, so that NumPy goes entry by entry."""

    @abstractmethod
    def plus(self, other: Any) -> Any: ...

    @abstractmethod
    def times(self, other: Any) -> Any: ...

    @abstractmethod
    def reciprocal(self) -> Any: ...

    def __add__(self, other: Any) -> Any:
        return NotImplemented if isinstance(other, np.ndarray) else self.plus(other)

    def __mul__(self, other: Any) -> Any:
        return NotImplemented if isinstance(other, np.ndarray) else self.times(other)

    def __neg__(self) -> Any:
        return self.times(-1)

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __truediv__(self, other: Any) -> Any:
        return self * (arb(1) / other)

    def __rtruediv__(self, other: Any) -> Any:
        return self.reciprocal() * other

    __radd__, __rmul__ = __add__, __mul__
