"""The package's errors. Each message says what happened, why, and what to try."""

import importlib
from types import ModuleType


class SymplateauError(Exception):
    """Base of every error that symplateau raises on purpose."""


class InputError(SymplateauError, ValueError):
    """An argument has the wrong type, shape or value."""


class NonFiniteError(InputError):
    """An argument, or a value computed from it, is NaN or infinite."""


class AssumptionError(SymplateauError, ValueError):
    """An assumption of the theory does not hold for this problem."""


class UnprovedError(AssumptionError):
    """An inequality that a proof needs could not be established. That does not show that it is false."""


class LimitError(SymplateauError, ValueError):
    """The request is past a documented size limit."""


class ConvergenceError(SymplateauError, RuntimeError):
    """A solver stopped before it met its tolerance."""


class MissingExtraError(SymplateauError, ImportError):
    """An optional dependency is not installed."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        raise MissingExtraError(
            f'This needs {package}. Run `pip install ".[{extra}]"` in a clone of symplateau, '
            f"or `pip install {package}`."
        ) from error
