"""The normal form at a critical point, with errors, and the equations of its amplitudes.

The unknowns of those are s for each eigenvalue at rest (0, or 1 for a map), and |s|² for each that turns (a
pair, or the multiplier -1). No coefficient is computed here: all are read from `manifold`.
"""

import functools
import itertools
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp

from symplateau.bifurcations.measured import Measured, SignTests
from symplateau.manifold.normal_form import NormalForm, float_coefficients
from symplateau.manifold.polar import parts
from symplateau.manifold.reader import Reader
from symplateau.manifold.reduce import reduction_of
from symplateau.manifold.result import CenterManifold
from symplateau.manifold.system import System
from symplateau.manifold.terms import Powers
from symplateau.series.signs import is_zero
from symplateau.validation import Array

REST, FLIP, PAIR = "rest", "flip", "pair"
LOWEST_ORDER = 3
Table = defaultdict[Powers, Measured]


class Local:
    """A system at a critical point. `uncertainty` is how far each entry of the point may be off."""

    def __init__(self, system: System, uncertainty: Array | None = None) -> None:
        self._branch = {name: origin for name, _, origin in system.chart}
        self.system = system = replace(system, chart=())
        self.discrete = system.discrete
        self.uncertainty = uncertainty if uncertainty is not None and uncertainty.any() else None
        build = functools.partial(reduction_of, system, "center", 1, None, None)
        reduction = build()
        self.manifold, self.split = CenterManifold(reduction, build), reduction.split
        self.tests = SignTests(getattr(self.split, "conditions", system.conditions))
        domain = reduction.engine.linear.domain
        self.order, self._is_exact, self._in_floats = 0, domain.exact, domain.dtype is float
        self.extend(LOWEST_ORDER)

    def extend(self, order: int) -> None:
        """Make the terms up to this degree available."""
        if order <= self.order:
            return
        # The point's error reaches a term through those of the next degree.
        self.order, self.form = order, self.manifold.normal_form(order + (self.uncertainty is not None))
        self._tables: dict[sp.Expr, Table] = {}
        coordinates = self.form.coordinates
        self.leads = [j for j, s in enumerate(coordinates) if s.is_Symbol]  # all but the conjugates
        self.roles = tuple(
            PAIR
            if sp.conjugate(coordinates[j]) in coordinates[j + 1 :]
            else REST
            if is_zero(self.form.eigenvalues[j] - int(self.discrete))
            else FLIP
            for j in self.leads
        )
        self.parameters = self.form.parameters
        self.rates = [self._rate(i) for i in range(len(self.leads))]
        self.growth = [self._growth(i) for i in range(len(self.leads))]

    @functools.cached_property
    def _offsets(self) -> Array:
        """The point's uncertainty in the coordinates and the parameters."""
        assert self.uncertainty is not None
        count, n = len(self.form.coordinates), self.system.size
        columns = map(self._coefficients, self.form.variables)
        tangent = np.array([[complex(c.get(self.unit(j), 0)) for j in range(count)] for c in columns])
        return np.append(abs(np.linalg.pinv(tangent)) @ self.uncertainty[:n], self.uncertainty[n:])

    def unit(self, *indices: int) -> Powers:
        """The powers of the product of these coordinates. The parameters are numbered after them."""
        return tuple(map(indices.count, range(len(self.form.coordinates) + len(self.form.parameters))))

    def _coefficients(self, name: sp.Expr) -> dict[Powers, Any]:
        """In float64 they stay out of SymPy, whose arithmetic would take longer than finding them did."""
        return float_coefficients(self.form, name) if self._in_floats else self.form.coefficients(name)

    def table(self, name: sp.Expr) -> Table:
        """The terms of a coordinate's equation, or the linear ones of a variable, with all their errors."""
        if name not in self._tables:
            order = self.order if name in self.form.coordinates else 1
            values, errors = self._coefficients(name), defaultdict(float, self.form.errors(name))
            for powers, value in values.items() if self.uncertainty is not None else ():
                for j, k in enumerate(powers) if sum(powers) <= order + 1 else ():
                    if k:
                        lower = (*powers[:j], k - 1, *powers[j + 1 :])
                        errors[lower] += k * abs(complex(value)) * float(self._offsets[j])
            self._tables[name] = defaultdict(Measured)
            for powers in {**values, **errors}:
                if 0 < sum(powers) <= order:
                    value = values.get(powers, 0)
                    pair = parts(value) if isinstance(value, sp.Expr) else (value.real or 0, value.imag or 0)
                    self._tables[name][powers] = Measured(*pair, errors[powers])
        return self._tables[name]

    def term(self, equation: int, *factors: int) -> Measured:
        """In the equation of one coordinate, the coefficient of a product of others."""
        return self.table(self.form.coordinates[equation])[self.unit(*factors)]

    def slope(self, variable: sp.Expr, coordinate: int) -> Measured:
        """A variable's linear term: its entry in an eigenvector, or its change with a parameter."""
        if not self._is_exact:
            return self.table(variable)[self.unit(coordinate)]
        return Measured(*parts(self._linear.coefficients(variable).get(self.unit(coordinate), sp.S.Zero)))

    def branch_slope(self, variable: sp.Expr, parameter: int) -> Measured:
        """How a variable changes with a parameter according to `at`."""
        symbols = self.system.symbols
        slope = self._branch.get(variable, sp.S.Zero).diff(symbols[self.system.size + parameter])
        return Measured(slope.xreplace(dict(zip(symbols, self.system.point, strict=True))))

    @functools.cached_property
    def _linear(self) -> NormalForm:
        """With symbols, the higher terms of the change of variables take long to write out."""
        return self.manifold.normal_form(1)

    def _rate(self, i: int) -> Table:
        """At rest, the change of s. Otherwise h in s' = s (λ + h), or in s → λ s (1 + h)."""
        lead, rate = self.leads[i], Table(Measured)
        for powers, value in list(self.table(self.form.coordinates[lead]).items()):
            if powers == self.unit(lead):
                continue
            rest = [k - (j == lead and self.roles[i] != REST) for j, k in enumerate(powers)]
            amplitudes = []
            for j, role in zip(self.leads, self.roles, strict=True):
                if (role == PAIR and rest[j] != rest[j + 1]) or (role == FLIP and rest[j] % 2):
                    break  # it depends on the phase, which happens only at a resonance
                amplitudes.append(rest[j] // 2 if role == FLIP else rest[j])
            else:
                relative = self.discrete and self.roles[i] != REST  # and 1/λ is its conjugate
                key = (*amplitudes, *rest[len(self.form.coordinates) :])
                rate[key] = value * self.term(lead, lead).conjugate() if relative else value
        return rate

    def _growth(self, i: int) -> Table:
        """The real equation that vanishes on a branch: the change of s, Re h, or (|1 + h|² - 1)/2."""
        growth = Table(Measured, {powers: value.re for powers, value in self.rates[i].items()})
        if self.discrete and self.roles[i] != REST:
            weights = [1 if role == REST else 2 for role in self.roles] + [1] * len(self.parameters)
            for (p, a), (q, b) in itertools.product(self.rates[i].items(), repeat=2):
                powers = tuple(map(sum, zip(p, q, strict=True)))
                if np.dot(powers, weights) < self.order:
                    growth[powers] += (a * b.conjugate()).re * sp.S.Half
        return growth

    def key(self, *indices: int) -> Powers:
        """As `unit`, for the unknowns of the amplitude equations."""
        return tuple(map(indices.count, range(len(self.leads) + len(self.parameters))))

    def frequency(self, lead: int) -> Measured:
        """Of a pair, in radians for each unit of time or each step."""
        eigenvalue = self.term(lead, lead)
        if not self.discrete:
            return eigenvalue.im
        return Measured(sp.atan2(eigenvalue.imag, eigenvalue.real), error=eigenvalue.error)

    def resonance(self, highest: int) -> int | None:
        """The lowest order, up to `highest`, at which the pairs' frequencies may be in resonance."""
        eigenvalues = [
            self.term(j, j) for j, role in zip(self.leads, self.roles, strict=True) if role == PAIR
        ]
        multiples = itertools.product(range(-highest, highest + 1), repeat=len(eigenvalues))
        for counts in sorted(multiples, key=lambda ks: sum(map(abs, ks))):
            order = sum(map(abs, counts))
            alone = order in counts and (order < 3 or not self.discrete)  # a pair is never real
            if order > highest or counts <= (0,) * len(counts) or alone:
                continue
            total = Measured(int(self.discrete))
            for eigenvalue, k in zip(eigenvalues, counts, strict=True):
                for factor in [eigenvalue if k > 0 else eigenvalue.conjugate()] * abs(k):
                    total = total * factor if self.discrete else total + factor
            behind = self.discrete and self.tests.sign(total.re) < 0
            if not behind and not self.tests.nonzero(self._gap(total)):
                return order
        return None

    def _gap(self, total: Measured) -> Measured:
        """Zero at a resonance. Near 1 on the unit circle, a float resolves only the imaginary part."""
        return Measured(1 - total.real) if self.discrete and not total.error else total.im

    def why_neutral(self) -> str | None:
        """Why every nonlinear term vanishes, if the equations show that they do."""
        case = Reader(reduction_of(self.system, "center", LOWEST_ORDER, None, None)).neutral()
        return case.reason if case else None
