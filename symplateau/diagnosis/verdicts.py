"""Judge a group of merged units by the smaller network's H and M."""

import functools
from typing import Any

import numpy as np

from symplateau.diagnosis.collapse import Collapse, Group
from symplateau.diagnosis.findings import Finding, Kind
from symplateau.diagnosis.polish import Polished
from symplateau.errors import AssumptionError, ConvergenceError, LimitError
from symplateau.model import Problem
from symplateau.plateau import Plateau
from symplateau.plateau.verdict import Splitting, Verdict, splitting_matrices, twist
from symplateau.validation import Array

MAX_FAN_IN = 2_000  # rows of H
_SAFETY = 4  # error bars that a number must exceed before its sign counts
_PROVEN, _UNPROVEN = 1e-9, 1e-4  # the least error of H and M, relative to their terms, by kind of minimizer
_AT_END = 1e-9  # a share that is zero
_BALANCED = 0.05  # shares this near to equal ones are at the penalty's critical point
_SEPARATION = 0.2  # in natural units

Judgement = tuple[Verdict, str]


def matrices(problem: Problem, theta: Array, layer: int, unit: int) -> tuple[Array | None, Array]:
    """H and M; H is None where it needs a φ'' that does not exist."""
    if problem.smooth:
        return splitting_matrices(problem, theta, layer, unit)
    return None, np.sum([twist(state, layer, unit) for state in problem.passes(theta, 1)], axis=0)


def judge(collapse: Collapse, polished: Polished, group: Group, fits: bool, affordable: bool) -> Finding:
    """`fits` says that the smaller network leaves no loss to gain."""
    narrow = collapse.narrow
    shares = None if group.shares is None else tuple(group.shares.tolist())
    finding = functools.partial(
        Finding, Kind.MERGED, group.layer, group.units, shares=shares, distance=group.distance
    )
    if not affordable or narrow.network.shapes[group.layer][1] > MAX_FAN_IN:
        return finding("The units compute the same. H and M are past the size limits.")
    H, M = matrices(narrow, polished.theta, group.layer, group.unit)
    if not polished.near:
        return finding("The units compute the same, but no critical point is near.", H=H, M=M)
    if fits:
        verdict, note = Verdict.MINIMUM, "The smaller network fits the data, so a unit is merely spare."
    else:
        splitting = _with_errors(narrow, polished, group, H, M)
        verdict, note = _verdict(collapse, polished, group, splitting)
    return finding(note, verdict, H=H, M=M, **_timing(collapse, polished, group))


def _with_errors(narrow: Problem, polished: Polished, group: Group, H: Array | None, M: Array) -> Splitting:
    theta, layer, unit = polished.theta, group.layer, group.unit
    H_error, M_error = np.zeros((M.shape[1],) * 2), np.zeros_like(M)
    least = max(_PROVEN if polished.minimum else _UNPROVEN, _SAFETY * narrow.data.error)
    for state in narrow.passes(theta, 2 if narrow.smooth else 1):
        x, jet = np.abs(state.inputs[layer]), state.jets[layer]
        M_error += least * np.abs(state.deltas[layer + 1] * jet[1][unit]) @ x.T
        if H is not None:
            H_error += least * np.abs(state.backs[layer][unit] * jet[2][unit]) * x @ x.T
    if polished.doubt.any():
        other_H, other_M = matrices(narrow, theta + polished.doubt, layer, unit)
        M_error += _SAFETY * np.abs(other_M - M)
        if H is not None:
            H_error += _SAFETY * np.abs(other_H - H)
    # vᵀM is the data's gradient in w, and no sign of a saddle.
    v = theta[narrow.network.unit_indices(layer, unit)[1]]
    M_error += _SAFETY * np.abs(np.outer(v, v @ M)) / (v @ v or 1.0) * (not narrow.penalty.any() or H is None)
    return Splitting(np.zeros_like(H_error) if H is None else H, H_error, M, M_error)


def _verdict(collapse: Collapse, polished: Polished, group: Group, splitting: Splitting) -> Judgement:
    if not collapse.wide.smooth:
        return _without_curvature(splitting, penalized=bool(collapse.wide.penalty.any()))
    if group.shares is None:
        return Verdict.UNDETERMINED, "The outgoing weights cancel, so λ is not defined."
    if collapse.wide.penalty.any():
        verdict, note = _with_penalty(collapse, group, group.shares, splitting)
    else:
        verdict, note = _on_flat_line(group.shares, splitting)
    obstacles = {
        "the smaller network is not at a proven, nondegenerate minimum": polished.minimum is None,
        "the units agree only in their outputs, not in their weights": not group.alike,
        "another layer has merged units too": len({other.layer for other in collapse.groups.values()}) > 1,
        "their outgoing weights are not parallel": group.askew > _BALANCED,
        "λ is so near an end that descent may carry it past": np.abs(group.shares).min() < group.distance,
    }
    for obstacle, applies in obstacles.items():
        if applies and verdict == Verdict.MINIMUM:
            return Verdict.UNDETERMINED, f"Parting the units raises the loss here, but {obstacle}."
    return verdict, note


def _without_curvature(splitting: Splitting, penalized: bool) -> Judgement:
    note = "The units are parallel. A kink has no second derivative, so there is no H and no time to escape"
    if splitting.twists and not penalized:
        return Verdict.SADDLE, f"{note}; but matrix (2.2) is not zero, and gives a way down (Theorem 1)."
    return Verdict.UNDETERMINED, f"{note}, and matrix (2.2) alone does not decide."


def _on_flat_line(shares: Array, splitting: Splitting) -> Judgement:
    if splitting.twists:
        return Verdict.SADDLE, "Matrix (2.2) is not zero, so the whole line repels (Theorem 1)."
    # Two shares of one sign part as for 0<λ<1, and two of opposite signs as outside.
    kinds = {
        0.5: np.sum(shares > _AT_END) > 1,
        2: shares.min() < -_AT_END,
        1: np.abs(shares).min() <= _AT_END,
    }
    verdicts = {splitting.classify(lam) for lam, occurs in kinds.items() if occurs}
    signs = set(splitting.signs.tolist())
    names = {frozenset({1}): "positive definite", frozenset({-1}): "negative definite"}
    H = "H is " + names.get(
        frozenset(signs), "indefinite" if signs >= {-1, 1} else "singular within its error"
    )
    if Verdict.SADDLE in verdicts:
        return Verdict.SADDLE, f"{H}, and this part of the line repels: descent leaves it, but slowly."
    if verdicts == {Verdict.MINIMUM}:
        return Verdict.MINIMUM, f"{H}, and this part of the line attracts: waiting will not help."
    return Verdict.UNDETERMINED, f"{H}, so higher orders decide."


def _with_penalty(collapse: Collapse, group: Group, shares: Array, splitting: Splitting) -> Judgement:
    """The penalty leaves one critical point on the line, at equal shares, and adds to the curvature."""
    wide, narrow = collapse.wide, collapse.narrow
    indices = [np.concatenate(wide.network.unit_indices(group.layer, unit)) for unit in group.units]
    if np.ptp(wide.penalty[indices], axis=0).any():
        return (
            Verdict.UNDETERMINED,
            "The penalty differs between the units, so the line has no critical point.",
        )
    count, (incoming, outgoing) = len(shares), narrow.network.unit_indices(group.layer, group.unit)
    prices = np.r_[narrow.penalty[incoming] / count, narrow.penalty[outgoing] * count]  # of one wide unit
    balanced = np.abs(shares - 1 / count).max() <= _BALANCED
    lams = [1 / count] if balanced else [shares.min(), shares.max()]
    signs = np.concatenate([_parting_signs(splitting, prices, lam, count) for lam in lams])
    if signs.min() < 0:
        return Verdict.SADDLE, "The objective, with its penalty, curves down where the units part."
    if not balanced:
        return Verdict.UNDETERMINED, "This point is not critical: the penalty slowly pulls the shares level."
    if signs.min() > 0:
        return Verdict.MINIMUM, "The objective, with its penalty, curves up wherever the units part."
    return (
        Verdict.UNDETERMINED,
        "The objective, with its penalty, is flat within its error where the units part.",
    )


def _parting_signs(splitting: Splitting, prices: Array, lam: float, count: int) -> Array:
    """The signs of the true Hessian on the moves that part one unit, of share λ, from the others.

    Its weights change by (1-λ)u and z, and each other's by -λu and -z/(count-1).
    """
    m, p = splitting.M.shape

    def block(H: Array, M: Array) -> Array:
        return np.block([[H, M.T], [M, np.zeros((m, m))]])

    lengths = np.repeat([(1 - lam) ** 2 + (count - 1) * lam**2, count / (count - 1)], [p, m])
    hessian = block(lam * (1 - lam) * splitting.H, splitting.M) + np.diag(prices * lengths)
    error = block(abs(lam * (1 - lam)) * splitting.H_error, splitting.M_error)
    error += np.diag(_UNPROVEN * prices * lengths)
    return Splitting(hessian, error, splitting.M, splitting.M_error).signs


def _timing(collapse: Collapse, polished: Polished, group: Group) -> dict[str, Any]:
    """The finding's `separation` and its timer, where a Plateau describes the user's own flow."""
    wide, narrow, minimum = collapse.wide, collapse.narrow, polished.minimum
    network = narrow.network
    only_a_pair = len(group.units) == 2 and len(collapse.groups) == 1 and not collapse.removed
    in_last_layer = group.layer == len(network.activations) - 1 and network.sizes[-1] == 1
    if minimum is None or wide.penalty.any() or not (only_a_pair and in_last_layer and group.isometric):
        return {}
    # A Plateau has the twin directly after its unit.
    first, twin = group.units
    order = np.insert(np.delete(np.arange(network.sizes[-2] + 1), twin), first + 1, twin)
    *earlier, incoming, outgoing = wide.network.unpack(collapse.aligned)
    bias = int(network.biases[-1])
    theta = network.pack([*earlier, incoming[order], outgoing[:, np.r_[np.arange(bias), bias + order]]])
    separation = _SEPARATION * float(minimum.units[network.unit_indices(group.layer, group.unit)[0]].min())

    def timer() -> float | None:
        try:
            # A time of 0 says that the units are further apart already.
            return Plateau(narrow, minimum, group.unit).escape_time(theta, separation) or None
        except (AssumptionError, LimitError, ConvergenceError):
            return None

    return {"separation": separation, "_timer": timer}
