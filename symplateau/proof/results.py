"""What `prove` returns: a theorem about one problem, with its enclosures."""

from dataclasses import dataclass
from typing import Any

from flint import arb, arb_mat

from symplateau.model import Problem
from symplateau.plateau.rule import Signs, Verdict, count_directions, judge
from symplateau.plateau.shares import exact_shares
from symplateau.proof.statement import Statement, hypotheses
from symplateau.series.balls import as_integers, from_integers

# Printing rounds a ball outwards, and the wider ball may hold other critical points.
_EXISTENCE = "L has an isolated critical point within the enclosures below."


@dataclass(frozen=True, eq=False, repr=False)
class Proof:
    """A ball that holds exactly one critical point. Print it for the theorem, or call `latex()`.

    Attributes
    ----------
    problem : Problem
    theta : flint.arb_mat, (size, 1)
        The ball. A frozen parameter has no radius, and nor has one that fixes a softmax's common shift.
    loss : flint.arb
        The loss at the critical point.
    index : int
        The number of negative eigenvalues of the Hessian there. None is zero.
    contraction : flint.arb
        The bound on ‖I - Y·Hessian‖ in Krawczyk's test.
    digits : int
        As asked for.
    """

    problem: Problem
    theta: Any
    loss: Any
    index: int
    contraction: Any
    digits: int

    @property
    def verdict(self) -> Verdict:
        """A "minimum" for an index of 0, and otherwise a "saddle"; a maximum counts as one."""
        return Verdict.SADDLE if self.index else Verdict.MINIMUM

    @property
    def is_complete(self) -> bool:
        """Whether every sign was decided."""
        return True

    def latex(self) -> str:
        """The theorem, its hypotheses and its enclosures, for a document that uses amsmath."""
        return self._statement().latex()

    def __repr__(self) -> str:
        return self._statement().text()

    def __getstate__(self) -> tuple[dict[str, Any], ...]:
        """The plain fields, the balls and the matrices; python-flint cannot pickle the last two itself."""
        fields = vars(self)
        balls = {name: as_integers(value) for name, value in fields.items() if isinstance(value, arb)}
        matrices = {
            name: [list(map(as_integers, row)) for row in value.tolist()]
            for name, value in fields.items()
            if isinstance(value, arb_mat)
        }
        return {name: fields[name] for name in fields.keys() - {*balls, *matrices}}, balls, matrices

    def __setstate__(self, state: tuple[dict[str, Any], ...]) -> None:
        plain, balls, matrices = state
        vars(self).update(plain, **{name: from_integers(parts) for name, parts in balls.items()})
        for name, rows in matrices.items():
            vars(self)[name] = arb_mat([list(map(from_integers, row)) for row in rows])

    def _statement(self) -> Statement:
        kind = "a strict local minimum" if not self.index else f"a saddle of index {self.index}"
        theorem = [f"{_EXISTENCE} It is {kind}."]
        return Statement(theorem, hypotheses(self.problem), self._enclosures(), self.digits)

    def _enclosures(self) -> dict[str, Any]:
        return {"θ": self.theta, "L": self.loss}


@dataclass(frozen=True, eq=False, repr=False)
class PlateauProof(Proof):
    """A `Proof` about the narrower network's minimizer, and what follows for the split of one unit.

    Attributes
    ----------
    H, P, Q, R, M : flint.arb_mat
        The moments at the minimizer, of shapes (p, p), (m, p), (p, p), (m, m) and (m, p), for a unit with
        p incoming and m outgoing weights.
    layer, unit : int
    signs : Signs
        `signs.H` has the signs of H's eigenvalues, with 0 for one that is not proved.
    signs_on_kernel : Signs or None
        The same for H on the null space of M, if M is proved to have the largest rank that it can.
    """

    H: Any
    P: Any
    Q: Any
    R: Any
    M: Any
    layer: int
    unit: int
    signs: Signs
    signs_on_kernel: Signs | None

    def classify(self, shares: Any) -> Verdict:
        """What the point of the singular set with these shares is, or "undetermined" if that is not proved.

        Parameters
        ----------
        shares : number or sequence
            Exact shares of two or more copies; one number λ means (λ, 1 - λ). A Fraction, a string of
            digits or a SymPy number holds what a float cannot, such as 1 - 1e-40.

        Returns
        -------
        Verdict
        """
        return judge(self.signs, exact_shares(shares)).verdict

    def nullity(self, shares: Any) -> int | Verdict:
        """The exact number of zero eigenvalues of the wider Hessian there, among the parameters that learn.

        Parameters
        ----------
        shares : number or sequence
            As for `classify`.

        Returns
        -------
        int or "undetermined"
        """
        exact = exact_shares(shares)
        directions = count_directions(self.signs_on_kernel, exact) if self.signs_on_kernel else None
        if directions is None:
            return Verdict.UNDETERMINED
        softmax_shifts = int((~self.problem.frozen).sum()) - len(self.problem.free)
        return directions.flat + softmax_shifts

    @property
    def is_attractor(self) -> bool:
        """Whether the line is proved to be a Milnor-like attractor: part minima, and part saddles.

        A frozen outgoing weight fixes λ, so that there is no such line.
        """
        verdicts = {self.classify(0.5), self.classify(2)}
        return self.signs.shares_learn and verdicts == {Verdict.MINIMUM, Verdict.SADDLE}

    @property
    def is_complete(self) -> bool:
        return all(self.signs.H or ()) and self.signs.M_is_zero is not None and bool(self.signs_on_kernel)

    def _statement(self) -> Statement:
        signs = self.signs.H or ()
        restricted = " on the weights that learn" * (len(signs) < self.H.nrows())
        counts = f"{signs.count(1)} positive and {signs.count(-1)} negative eigenvalues"
        theorem = [
            f"{_EXISTENCE} The Hessian is positive definite there.",
            f"For unit {self.unit} of hidden layer {self.layer}, H{restricted} has "
            + (f"at least {counts}; the other signs are undetermined." if 0 in signs else f"{counts}."),
        ]
        if self.signs.M_is_zero is False:
            theorem.append("M is not zero.")
        theorem.append("Split that unit in two, with the shares λ and 1 - λ. The point is critical, and:")
        for part, lam in (("0 < λ < 1", 0.5), ("λ < 0 or λ > 1", 2), ("λ = 0 or λ = 1", 1)):
            theorem.append(
                f"For {part}, the verdict is {self.classify(lam)} and the nullity {self.nullity(lam)}."
            )
        if self.is_attractor:
            theorem.append("So the singular line is a Milnor-like attractor.")
        return Statement(theorem, hypotheses(self.problem), self._enclosures(), self.digits)

    def _enclosures(self) -> dict[str, Any]:
        return super()._enclosures() | {name: getattr(self, name) for name in "HPQRM"}
