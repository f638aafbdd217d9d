"""One module for each result, found by its file.

Its `derive()` returns named expressions. Its `page()`, and its `kernels()` if any, are rendered from those.
"""

import importlib
import inspect
import pkgutil
from types import ModuleType
from typing import Any

import sympy as sp

from symplateau import validation
from symplateau.codegen.kernel import Kernel
from symplateau.codegen.page import Page
from symplateau.errors import InputError
from symplateau.symbolic.result import Result
from symplateau.symbolic.specialize import written_for


class Derivation(Result):
    """A result of derivations/, with the page and the kernels that are rendered for its default options."""

    @property
    def page(self) -> Page:
        return _module(self.name).page()

    @property
    def kernels(self) -> list[Kernel]:
        return getattr(_module(self.name), "kernels", list)()

    @property
    def position(self) -> int:
        """Its place in the index; ties go by name."""
        return getattr(_module(self.name), "POSITION", 100)


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{validation.choice(name, names(), 'name')}")


def derive(name: str, *, activation: Any = None, loss: Any = None, **options: Any) -> Derivation:
    """Derive a result of the theory, as named SymPy expressions.

    Parameters
    ----------
    name : str
        That of a page in derivations/, such as "linearization", "expansions" or "manifold".
    activation, loss : optional
        As for `generate_kernels`. The moments are then written out for them, and those that vanish
        are dropped. By default both stay undetermined.
    order : int, optional
        For "expansions" (by default 2) and "manifold" (by default 3): the highest order that is kept.
    end : {1, 0}, optional
        For the same two: the end ξ_1 or ξ_0 of the line, about which they expand.

    Returns
    -------
    Derivation
        A mapping from names to expressions, for any number of inputs. See its `components`, `at`
        and `latex`.

    Raises
    ------
    LimitError
        For an order that would take minutes.

    References
    ----------
    D. Tsutsui, Neural Computation 32 (2020) 683-710.
    """
    module = _module(name)
    known = inspect.signature(module.derive).parameters
    if unknown := sorted(options.keys() - known.keys()):
        raise InputError(f"{name!r} has no option {unknown[0]!r}. Its options: {', '.join(known) or 'none'}.")
    if "end" in options:
        options["end"] = validation.integer(options["end"], "end", 0, 1)
    if "order" in options:
        options["order"] = validation.integer(options["order"], "order", 2)
        highest = getattr(module, "HIGHEST_ORDER", options["order"])
        validation.within_limit(
            options["order"], highest, "orders", "For numbers, use Plateau.center_manifold."
        )
    functions = written_for(activation, loss)
    named = module.derive(**options)
    steps = {key: value for key, value in named.items() if isinstance(key, sp.Symbol)}
    results = {key: value for key, value in named.items() if key not in steps}
    return Derivation(name, results, steps, functions, getattr(module, "LEGEND", ""), options.get("end", 1))


derivation = derive
