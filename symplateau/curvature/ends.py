"""Collect the outermost eigenpairs of an operator from Lanczos runs, within a limit on products."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from symplateau.curvature.lanczos import ORTHOGONAL_STEPS, Lanczos, RitzPairs
from symplateau.curvature.operators import SymmetricOperator
from symplateau.validation import Array

_STEPS_PER_PAIR = 100  # more orthogonal steps for each further pair, which would otherwise take its own run


@dataclass(frozen=True)
class End:
    """Eigenpairs at one end, outermost first, with `vectors` as rows. No value errs by over `margin`."""

    values: Array
    vectors: Array
    residuals: Array
    margin: float

    @classmethod
    def empty(cls, size: int, margin: float = 0.0) -> "End":
        return cls(np.empty(0), np.empty((0, size)), np.empty(0), margin)


class EndSearch:
    """A run gives all the pairs that an end lacks, if they converge together and it has missed none.

    Otherwise it gives the outermost, and the next run works on the complement of that. Without `confirm`,
    small residuals are enough, and the margins are infinite.
    """

    def __init__(
        self,
        operator: SymmetricOperator,
        k: int,
        signs: tuple[int, ...],
        tolerance: float,
        limit: int,
        confirm: bool,
        rng: np.random.Generator,
        bar: Any,
    ) -> None:
        self.operator, self.k, self.tolerance, self.limit = operator, k, tolerance, limit
        self.confirm, self.rng, self.bar = confirm, rng, bar
        self.ends = {sign: End.empty(operator.size) for sign in signs}
        self.norm = 0.0
        self._locked_residuals = dict.fromkeys(signs, 0.0)

    def find(self) -> dict[int, End]:
        """The ends. They are short of `k` pairs, or of the tolerance, if the products ran out."""
        while (lacking := self._lacking()) and self.operator.products + len(lacking) < self.limit:
            found = np.vstack([self.ends[sign].vectors for sign in lacking])
            locked = (linalg.orth(found.T, rcond=1e-6).T,) if len(found) else ()
            self._locked_residuals = {sign: math.hypot(*self.ends[sign].residuals) for sign in lacking}
            orthogonal = ORTHOGONAL_STEPS + _STEPS_PER_PAIR * (max(lacking.values()) - 1)
            self._harvest(Lanczos(self.operator, self._random(), locked, orthogonal), lacking)
        return self.ends

    def _lacking(self) -> dict[int, int]:
        return {sign: self.k - len(end.values) for sign, end in self.ends.items() if len(end.values) < self.k}

    def _random(self) -> Array:
        return self.rng.standard_normal(self.operator.size)

    def _harvest(self, run: Lanczos, lacking: dict[int, int]) -> None:
        outermost: dict[int, tuple[RitzPairs, float]] = {}
        # The residuals of locked vectors add to those of later ones.
        share = 1.0 if self.k == 1 else 1 / (2 * self.k)
        owed = len(lacking)  # products for the residuals

        def may_step() -> bool:
            self.bar.update(self.operator.products - self.bar.n)
            spent = self.operator.products + owed + run.forgotten
            return not run.exhausted and spent + (2 if run.steps > 0 else 1) <= self.limit

        while lacking:
            for _ in range(1 + (run.steps // 32 if run.steps > 64 else 0)):  # a look costs more as T grows
                if may_step():
                    run.step()
            is_last = not may_step()
            for sign, count in list(lacking.items()):
                if count > 1 and run.is_orthogonal:
                    pairs = run.end(sign, min(count, run.steps))
                    allowed = self._allowed(run, pairs) / (2 if run.locked else 1)
                    if len(pairs.values) == count and pairs.residuals.max() <= allowed:
                        if self._add_all(run, sign, pairs, allowed, reserved=owed):
                            del lacking[sign]
                            continue
                        lacking[sign], is_last = 1, not may_step()
                    elif not is_last:
                        continue
                # An end is kept once resolved: rounding later adds copies of it, which blur its vector.
                pair = run.end(sign)
                allowed = share * self._allowed(run, pair)
                bound = pair.values[0] + sign * allowed / 2
                if is_last or (
                    pair.residuals[0] <= allowed and (not self.confirm or run.excludes(sign, bound))
                ):
                    outermost[sign] = pair, run.margin(sign, pair.values[0]) if self.confirm else math.inf
                    del lacking[sign]
        self.norm = max(self.norm, *(abs(float(run.end(sign).values[0])) for sign in (-1, 1)))
        vectors = run.vectors([pair for pair, _ in outermost.values()]) if outermost else []
        for (sign, (pair, margin)), vector in zip(outermost.items(), vectors, strict=True):
            self._add(run, sign, pair, vector, margin)

    def _allowed(self, run: Lanczos, pairs: RitzPairs) -> float:
        """The error that the tolerance allows, less a little for rounding."""
        self.norm = max(self.norm, run.scale, float(np.abs(pairs.values).max()))
        return 0.9 * self.tolerance * self.norm

    def _add_all(self, run: Lanczos, sign: int, pairs: RitzPairs, allowed: float, reserved: int) -> bool:
        bound, margin = pairs.values[-1] + sign * allowed / 2, math.inf
        if self.confirm:
            bounds = run.outer_bounds(
                sign, bound, self._random(), lambda: self.operator.products + reserved < self.limit
            )
            if (
                bounds is None
                or (margin := np.abs(bounds[: len(pairs.values)] - pairs.values).max()) > allowed
            ):
                return False
        self._add(run, sign, pairs, run.vectors([pairs])[0], float(margin))
        return True

    def _add(self, run: Lanczos, sign: int, pairs: RitzPairs, vectors: Array, margin: float) -> None:
        end, residuals = (
            self.ends[sign],
            run.measured_residuals(pairs, vectors, self.tolerance * self.norm / 20),
        )
        # What the recurrence did not foresee comes from inexact products and locked vectors.
        margin += float(np.abs(residuals - pairs.residuals).max()) + 2 * self.operator.rounding * self.norm
        # Where the ends nearly meet, the other one's locked vectors may hold a part of this one's.
        margin += self._locked_residuals.get(-sign, 0.0)
        values = np.append(end.values, pairs.values)
        order = np.argsort(-sign * values, kind="stable")
        vectors = np.vstack([end.vectors, vectors])[order] if len(end.values) else vectors
        residuals = np.append(end.residuals, residuals)[order]
        self.ends[sign] = End(values[order], vectors, residuals, max(end.margin, margin))
