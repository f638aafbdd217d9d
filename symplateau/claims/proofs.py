"""Statements that are proved in ball arithmetic. Each also measures how far the floats are from the balls."""

import math

import numpy as np

from symplateau.claims.cases import biased, indefinite
from symplateau.claims.registry import Evidence, claim
from symplateau.claims.teachers import safran_shamir
from symplateau.examples import example1, example2
from symplateau.plateau import Plateau, Verdict
from symplateau.proof import prove
from symplateau.series.balls import from_matrix

_DIGITS = 9  # enough to tell the floats' error, which is the tolerance of the quadrature
_TOLERANCE = 1e-8


def _line(plateau: Plateau, inside: Verdict, outside: Verdict) -> Evidence:
    proof = prove(plateau, digits=_DIGITS)
    found = proof.classify(0.5), proof.classify(2)
    distance = np.abs(from_matrix(proof.H).astype(float) - plateau.H).max()
    text = f"H is {proof.signs.kind}, with H[0, 0] in {proof.H[0, 0].str(_DIGITS)}; the floats' H is off by"
    return Evidence(text, distance if found == (inside, outside) else math.inf, _TOLERANCE, proved=True)


@claim("Example 1 is a Milnor-like attractor, for the exact expectation")
def first() -> Evidence:
    return _line(example1(), Verdict.MINIMUM, Verdict.SADDLE)


@claim("Example 2 is a Milnor-like attractor, for the exact expectation")
def second() -> Evidence:
    return _line(example2(), Verdict.SADDLE, Verdict.MINIMUM)


@claim("Example 2 with tanh is no attractor: the whole line consists of saddles")
def second_with_tanh() -> Evidence:
    return _line(indefinite(), Verdict.SADDLE, Verdict.SADDLE)


@claim("A network with biases has a Milnor-like attractor")
def with_biases() -> Evidence:
    return _line(biased(), Verdict.MINIMUM, Verdict.SADDLE)


@claim("Safran and Shamir's point is a strict local minimum, and not a global one")
def spurious_minimum() -> Evidence:
    problem, theta = safran_shamir()
    proof = prove(problem, theta, digits=_DIGITS)
    is_spurious = proof.verdict == Verdict.MINIMUM and proof.loss > 0  # the teacher's own weights give 0
    distance = np.abs(from_matrix(proof.theta).astype(float).ravel() - theta).max()
    text = f"its loss is in {proof.loss.str(_DIGITS)}; the floats' θ is off by"
    return Evidence(text, distance if is_spurious else math.inf, _TOLERANCE, proved=True)
