"""One module for each result. Each defines `derive() -> Derivation`, and is found by its file."""

import functools
import importlib
import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass

from symplateau.codegen.kernel import Kernel
from symplateau.codegen.page import Page


@dataclass(frozen=True)
class Derivation:
    """A page of derivations/, and the kernels of the module of the same name in kernels/."""

    page: Page
    kernels: Sequence[Kernel] = ()
    position: int = 100  # in the index; ties go by name


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


@functools.cache
def derivation(name: str) -> Derivation:
    return importlib.import_module(f"{__name__}.{name}").derive()
