"""A part of a result that is costly, and that many callers never read."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Deferred(Generic[T]):
    """A value that is worked out on first use. It pickles as that value alone."""

    def __init__(self, compute: Callable[[], T]) -> None:
        self._compute = compute

    def __call__(self) -> T:
        if "_value" not in vars(self):
            self._value = self._compute()
            del self._compute  # it may hold a whole model
        return self._value

    def __getstate__(self) -> dict[str, Any]:
        return {"_value": self()}
