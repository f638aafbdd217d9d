"""The moments of a result for one activation and loss, and their values at one plateau."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from symplateau.codegen.tensors import rank
from symplateau.errors import InputError
from symplateau.symbolic import catalog
from symplateau.symbolic.charts import v_star
from symplateau.symbolic.expectations import scalar_of
from symplateau.symbolic.jets import ell, phi

s, t = sp.symbols("s t", real=True)  # w*·x and the target, in a moment that is written out
_TAKEN = {*"abcstuxyzAHKNPQRST", "lam", "v_star", "w_star"}  # a constant so named would merge with ours


@dataclass(frozen=True)
class Functions:
    """The activation in a and the loss in y and t, with the user's constants; None if undetermined."""

    activation: sp.Expr | None
    loss: sp.Expr | None

    def written_out(self, scalar: sp.Expr) -> sp.Expr:
        """A product of derivatives of φ and ℓ, in s = w*·x and the target t."""
        values = {}
        if self.loss is not None:
            at_output = {catalog.y: v_star * phi[0]}
            values = {
                d: self.loss.diff(catalog.y, k).xreplace(at_output)
                for k, d in enumerate(ell)
                if scalar.has(d)
            }
        scalar = scalar.xreplace(values)
        if self.activation is not None:
            at_sum = self.activation.xreplace({catalog.a: s})
            values = {d: sp.factor_terms(at_sum.diff(s, k)) for k, d in enumerate(phi) if scalar.has(d)}
        return scalar.xreplace(values)


def written_for(activation: Any, loss: Any) -> Functions:
    """What a user means by these two, either of which may be None."""
    found = []
    for given, read, variable in (
        (activation, catalog.read_activation, catalog.a),
        (loss, catalog.read_loss, catalog.y),
    ):
        expression, constants = (None, {}) if given is None else read(given)
        if expression is not None:
            catalog.require_smooth(expression, variable)
            if taken := _TAKEN & {str(symbol) for symbol in constants.values()}:
                raise InputError(f"The results use the name {min(taken)} already. Give the constant another.")
            expression = expression.xreplace(constants)
        found.append(expression)
    return Functions(*found)


def measured(plateau: Any, moments: list[sp.Symbol]) -> dict[sp.Symbol, Any]:
    """The moments, summed over the samples or the quadrature nodes of the plateau's problem."""
    problem, scalars = plateau.narrow, {name: sp.S(scalar_of(name)) for name in moments}
    used = sp.Tuple(*scalars.values()).free_symbols
    orders = [max([k for k, d in enumerate(jets) if d in used], default=0) for jets in (phi, ell)]
    totals: dict[sp.Symbol, Any] = dict.fromkeys(moments, 0.0)
    for state in problem.passes(np.r_[plateau.w, plateau.v], 0):
        x = state.inputs[0]
        known = {v_star: plateau.v}
        known |= zip(phi, problem.network.activations[0].jet(plateau.w @ x, orders[0]), strict=False)
        known |= zip(
            ell, problem.loss_function.jet(state.outputs[0], state.targets[0], orders[1]), strict=False
        )
        for name, scalar in scalars.items():
            powers = scalar.as_powers_dict().items()
            term = math.prod((known[base] ** int(k) for base, k in powers), start=state.weights)
            factors = (operand for axis in range(rank(name)) for operand in (x, [axis + 1, 0]))
            totals[name] += np.einsum(term, [0], *factors, list(range(1, rank(name) + 1)))
    return totals
