"""How often is H definite? A survey over random teachers, activations and input sizes."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from symplateau import validation
from symplateau.errors import AssumptionError, ConvergenceError, InputError
from symplateau.model import Data, Network, Problem
from symplateau.plateau.line import find_plateau
from symplateau.progress import progress_bar

MAX_CASES = 1_000_000
_STARTS = 3
_DEFINITE = ("positive", "negative")
_PLATEAUS = (*_DEFINITE, "indefinite", "singular")


@dataclass(frozen=True)
class Case:
    """One random problem. `outcome` is the kind of H ("positive", "negative", "indefinite", "singular"),
    "no plateau" if no start led to a proper minimizer, or "failed", with the error in `detail`."""

    activation: str
    inputs: int
    index: int
    outcome: str
    detail: str = ""


class Share(NamedTuple):
    """`definite` of `plateaus` cases, with the 95% Wilson interval of that share."""

    definite: int
    plateaus: int
    low: float
    high: float

    def __str__(self) -> str:
        if not self.plateaus:
            return "no plateau"
        return f"{self.definite / self.plateaus:.0%} ({self.low:.0%} to {self.high:.0%}) of {self.plateaus}"


@dataclass(frozen=True, repr=False)
class Survey:
    """The result of `survey`; it prints as a table.

    Attributes
    ----------
    cases : tuple of Case
    """

    cases: tuple[Case, ...]

    def share(self, activation: str | None = None, inputs: int | None = None) -> Share:
        """The share of definite H among the plateaus that were found, in all cases or in some.

        Parameters
        ----------
        activation : str, optional
        inputs : int, optional

        Returns
        -------
        Share
        """
        from scipy.stats import binomtest

        chosen = [
            c.outcome for c in self.cases if activation in (None, c.activation) and inputs in (None, c.inputs)
        ]
        definite, plateaus = (sum(outcome in kinds for outcome in chosen) for kinds in (_DEFINITE, _PLATEAUS))
        interval = binomtest(definite, plateaus).proportion_ci(method="wilson") if plateaus else (0, 1)
        return Share(definite, plateaus, *map(float, interval))

    def __repr__(self) -> str:
        names, sizes = (
            list(dict.fromkeys(getattr(c, key) for c in self.cases)) for key in ("activation", "inputs")
        )
        rows = [["Activation", *(f"n = {n}" for n in sizes)], ["---"] * (len(sizes) + 1)]
        rows += [[name, *(str(self.share(name, n)) for n in sizes)] for name in names]
        counts = ", ".join(f"{k}: {n}" for k, n in sorted(Counter(c.outcome for c in self.cases).items()))
        return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", counts])


def survey(
    teachers: int = 100,
    activations: Sequence[Any] = ("tanh", "logistic", "softplus"),
    input_sizes: Sequence[int] = (1, 2, 3),
    *,
    bias: Any = True,
    teacher_units: int = 3,
    samples: int = 1_000,
    seed: int = 0,
    executor: Executor | None = None,
    progress: bool = True,
) -> Survey:
    """Fit one unit to `teachers` random teachers for each activation and input size, and classify H.

    Inputs are standard normal. A teacher has `teacher_units` units of the student's activation, with
    normal weights of variance 4/fan-in.

    Parameters
    ----------
    teachers : int
    activations, input_sizes : sequence
    bias : bool or "hidden"
        As for `Network`.
    teacher_units, samples, seed : int
    executor : concurrent.futures.Executor, optional
        Any one gives the results of a serial run.
    progress : bool

    Returns
    -------
    Survey
    """
    teachers, seed = validation.integer(teachers, "teachers"), validation.integer(seed, "seed", least=0)
    units, samples = (
        validation.integer(teacher_units, "teacher_units"),
        validation.integer(samples, "samples"),
    )
    if not all(
        isinstance(values, list | tuple | range) and len(values) for values in (activations, input_sizes)
    ):
        raise InputError("`activations` and `input_sizes` must be lists that are not empty.")
    if executor is not None and not hasattr(executor, "submit"):
        raise InputError(f"`executor` must be a concurrent.futures.Executor, not {executor!r}.")
    networks = [Network([n, units, 1], phi, bias) for phi, n in itertools.product(activations, input_sizes)]
    for network in networks:
        network.activations[0].require_smooth()
    validation.within_limit(teachers * len(networks), MAX_CASES, "cases", "Lower `teachers`.")

    jobs = list(itertools.product(networks, range(teachers)))
    pending = [_schedule(executor, network, samples, (seed, index)) for network, index in jobs]
    cases = []
    with progress_bar(len(jobs), "survey", progress) as bar:
        for (network, index), result in zip(jobs, pending, strict=True):
            try:
                outcome = result()
            except Exception as error:  # whatever became of one case, or of its worker, the others stand
                outcome = "failed", repr(error)
            cases.append(Case(network.activations[0].name, network.sizes[0], index, *outcome))
            bar.update()
    return Survey(tuple(cases))


def _schedule(executor: Executor | None, *arguments: Any) -> Callable[[], tuple[str, str]]:
    if executor is None:
        return lambda: _classify(*arguments)
    try:
        return executor.submit(_classify, *arguments).result
    except RuntimeError as error:  # the executor has broken down or been shut
        detail = repr(error)
        return lambda: ("failed", detail)


def _classify(teacher: Network, samples: int, seed: tuple[int, int]) -> tuple[str, str]:
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(samples, teacher.sizes[0]))
    weights, *starts = (int(s) for s in rng.integers(2**32, size=_STARTS + 1))
    student = teacher.resized(0, 1)
    problem = Problem(student, Data(inputs, teacher.predict(2 * teacher.initialize(weights), inputs)))
    for start in starts:
        try:
            signs = find_plateau(problem, student.initialize(start)).measurement.signs
        except (AssumptionError, ConvergenceError) as error:
            reason = str(error)
            continue
        return signs.kind.removesuffix(" definite"), ""
    return "no plateau", reason
