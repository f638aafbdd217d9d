"""One small check for each statement of the sources."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

from symplateau import validation
from symplateau.claims.registry import CLAIMS, Claim, Evidence
from symplateau.claims.report import Result, Verification
from symplateau.errors import InputError, SymplateauError
from symplateau.plateau import Plateau
from symplateau.plateau.split import with_one_spare_input
from symplateau.progress import progress_bar

__all__ = ["Result", "Verification", "verify"]

# Topics in the order of the paper; any others follow by name.
_FIRST = ("statements", "formulas", "expansions", "experiments", "manifolds", "predictions")


def verify(
    plateau: Plateau | None = None, *, only: str | None = None, progress: bool = False
) -> Verification:
    """Check the sources' claims on the paper's examples or, given a plateau, on that.

    Parameters
    ----------
    plateau : Plateau, optional
        On it, a claim whose assumptions fail is "not applicable", with the reason. Exact teacher data
        are first reduced to the inputs that matter and one more, if those left out are all alike.
    only : str, optional
        Keeps the claims whose name or topic contains this text.
    progress : bool
        Whether to show a progress bar on a terminal.

    Returns
    -------
    Verification
    """
    if plateau is not None:
        narrow = validation.instance(plateau, Plateau, "plateau").narrow
        plateau = plateau.restricted(with_one_spare_input(narrow, plateau.minimum.theta))
    claims = [c for c in all_claims() if plateau is None or c.cases]
    if only is not None:
        text = validation.instance(only, str, "only").lower()
        claims = [c for c in claims if text in f"{c.topic} {c.name}".lower()]
        if not claims:
            raise InputError(f"No claim's name or topic contains {only!r}.")
    results = []
    with progress_bar(len(claims), "verify", progress, delay=0) as bar:
        for claim in claims:
            bar.set_postfix_str(claim.name[:40])
            results.append(run_claim(claim, plateau))
            bar.update()
    return Verification(tuple(results))


def all_claims() -> list[Claim]:
    topics = sorted(module.name for module in pkgutil.iter_modules(__path__))
    for topic in topics:
        importlib.import_module(f"{__name__}.{topic}")
    return sorted(CLAIMS, key=lambda claim: [*_FIRST, *topics].index(claim.topic))


def run_claim(claim: Claim, plateau: Plateau | None) -> Result:
    cases: tuple[Callable[[], Any], ...] = claim.cases if plateau is None else (lambda: plateau,)
    try:
        evidence = max([claim.check(case()) for case in cases] or [claim.check()], key=_badness)
    except SymplateauError as error:
        # On a user's problem, a check that cannot be carried out refutes nothing.
        return Result(claim.name, "fails" if plateau is None else "not applicable", str(error))
    text = f"{evidence.text}: {evidence.error:.2g}"
    if evidence.printed is not None:
        text += f"; as printed, {evidence.printed:.2g}"
    if len(cases) > 1:
        text += f" (worst of {len(cases)} problems)"
    proved = evidence.proved and evidence.status != "fails"
    return Result(claim.name, evidence.status, text, float(evidence.error), float(evidence.tolerance), proved)


def _badness(evidence: Evidence) -> tuple[bool, float]:
    return evidence.status == "fails", evidence.error / (evidence.tolerance or 1)
