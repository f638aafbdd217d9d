"""Jordan coordinates for the linear part on the manifold, exactly or in floats."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy as sp

from symplateau.manifold.engine import Engine
from symplateau.manifold.exact_roots import Root
from symplateau.manifold.float_spectrum import WITHIN_ERROR, UncertainMatrix
from symplateau.manifold.linear import LinearPart, column_echelon, kernel
from symplateau.manifold.modes import foot, offset
from symplateau.manifold.solution import RUNS, Reduction
from symplateau.series.complexes import Complexes
from symplateau.series.domains import Domain
from symplateau.series.quotients import exact_domain, holds
from symplateau.series.signs import is_zero
from symplateau.validation import Array


@dataclass(frozen=True)
class Eigenvalue:
    """A real eigenvalue, or the upper one of a complex pair."""

    element: Any  # of the domain
    number: complex  # at a generic value of the symbols
    multiplicity: int
    is_pair: bool


class Eigenvalues:
    """The distinct eigenvalues on the manifold, and an `engine` whose numbers can hold them in `domain`."""

    def __init__(self, reduction: Reduction) -> None:
        self.engine, self.errors = reduction.engine, None
        self.domain: Domain = self.engine.linear.domain
        found = self._exact(reduction) if self.domain.exact else self._clustered(reduction)
        self.found = sorted(
            found,
            key=lambda x: (
                round(abs(offset(x.number, self.engine.discrete)), 12),
                x.is_pair,
                -x.number.imag,
                -x.number.real,
            ),
        )

    def _exact(self, reduction: Reduction) -> list[Eigenvalue]:
        counts: dict[Root, int] = {}
        for root in (root for factor in reduction.split.kept for root in reduction.split.roots(factor)):
            same = (
                other
                for other in counts
                if is_zero(other.real - root.real) and is_zero(other.square - root.square)
            )
            root = next(same, root)
            counts[root] = counts.get(root, 0) + 1
        square = next((root.square for root in counts if root.square != 0), sp.S.Zero)
        sqrt = reduction.split.conditions.sqrt
        # Each frequency is a multiple of the first, whose own square root is never needed.
        multiples = {root: sqrt(root.square / square) if root.square != 0 else sp.S.Zero for root in counts}
        constants = [square, *(root.real for root in counts), *multiples.values()]
        if not holds(self.domain, constants):
            self.engine = _converted(self.engine, constants)
        self.domain = reals = self.engine.linear.domain
        unit: Any = 0
        if square != 0:
            self.domain = Complexes(reals, reals.convert(square), sqrt(square))
            unit = self.domain.unit
        return [
            Eigenvalue(
                unit * reals.convert(multiples[root]) + reals.convert(root.real),
                root.number(),
                count,
                root.square != 0,
            )
            for root, count in counts.items()
        ]

    def _clustered(self, reduction: Reduction) -> list[Eigenvalue]:
        """Eigenvalues that the errors can merge are one. Their mean is accurate, even where each is not."""
        linear, tolerance, discrete = self.engine.linear, self.engine.field.tolerance, self.engine.discrete
        matrix = balanced(linear)
        changes = [abs(balanced(reduction.disturbed(seed).linear) - matrix) for seed in range(RUNS - 1)]
        self.errors = np.max(changes, axis=0) + tolerance * abs(matrix)
        if reduction.split.caveat:
            self.errors += tolerance * abs(linear.jacobian * linear.units / linear.units[:, None]).max()
        part = UncertainMatrix(matrix, self.errors, self.domain, tolerance)
        clusters: list[list[Any]] = []
        for x in part.eigenvalues:
            near = [c for c in clusters if any(part.separation(y, x) <= WITHIN_ERROR for y in c)]
            clusters = [c for c in clusters if not any(c is other for other in near)] + [sum(near, [x])]
        found = []
        for cluster in clusters:
            mean = sum(cluster) / len(cluster)
            is_pair = all(x.imag > 0 for x in cluster)
            if is_pair or not all(x.imag < 0 for x in cluster):
                mean = mean if is_pair else mean.real
                if reduction.split.is_center or part.separation(foot(mean, discrete), mean) <= WITHIN_ERROR:
                    mean = foot(mean, discrete)
                found.append(Eigenvalue(mean, complex(mean), len(cluster), is_pair))
        return found

    def of(self, engine: Engine) -> list[Eigenvalue]:
        """The same eigenvalues, as a disturbed engine has them."""
        if engine is self.engine or self.errors is None:
            return self.found
        matrix = balanced(engine.linear)
        if matrix.dtype == object:
            values = UncertainMatrix(matrix, self.errors, self.domain, 0).eigenvalues
        else:
            values = list(np.linalg.eigvals(matrix).astype(complex))
        moved = []
        for x in self.found:
            mean = sum(sorted(values, key=lambda y: abs(y - x.element))[: x.multiplicity]) / x.multiplicity
            mean = mean if x.is_pair else mean.real
            on_axis = abs(offset(x.number, engine.discrete)) <= 1e-15 * engine.discrete
            moved.append(replace(x, element=foot(mean, engine.discrete) if on_axis else mean))
        return moved


def balanced(linear: LinearPart) -> Array:
    """The linear part on the manifold, without the parameters, in units that balance the Jacobian."""
    n = linear.dimension
    units = linear.units[linear.center[:n]]
    return linear.slow[:n, :n] if linear.domain.exact else linear.slow[:n, :n] * (units / units[:, None])


def chains(matrix: Array, eigenvalue: Eigenvalue, domain: Domain, errors: Any, tolerance: Any) -> list[Array]:
    """Jordan chains, as columns that start with the eigenvector: (A - λ) takes each to the one before."""
    size, count = len(matrix), eigenvalue.multiplicity
    shifted = matrix - np.eye(size, dtype=matrix.dtype) * eigenvalue.element
    power = shifted
    for _ in range(count - 1):
        power = domain.matmul(shifted, power)
    space, rows = kernel(power, domain, rank=size - count)
    if count == 1:
        return [space]
    nilpotent, floor = domain.matmul(shifted, space)[rows], 0
    if not domain.exact:
        noise = 10 * WITHIN_ERROR * ((errors + np.eye(size) * errors.trace()) @ abs(space))[rows]
        nilpotent, floor = np.where(abs(nilpotent) <= noise, 0, nilpotent), tolerance ** (1 / 2)
    power = np.eye(count, dtype=nilpotent.dtype)
    kernels, scale = [power[:, :0]], 0 if domain.exact else abs(nilpotent).max()
    while kernels[-1].shape[1] < count:
        # The rank of a nilpotent matrix falls with each power, whatever its errors make of it.
        power, rank = domain.matmul(nilpotent, power), count - kernels[-1].shape[1] - 1
        kernels.append(kernel(power, domain, floor * scale ** len(kernels), rank)[0])
    found: list[Array] = []
    for length in range(len(kernels) - 1, 0, -1):
        taken = np.hstack([kernels[length - 1], *(chain[:, length - 1 : length] for chain in found)])
        vectors, old, total = np.hstack([taken, kernels[length]]), taken.shape[1], kernels[length].shape[1]
        choices = [range(old)] * old + [range(old, old + total)] * (total - old)
        for index in column_echelon(vectors.T, choices, domain)[0][old:]:
            chain = vectors[:, index : index + 1]
            for _ in range(length - 1):
                chain = np.hstack([domain.matmul(nilpotent, chain[:, :1]), chain])
            found.append(chain)
    return [domain.matmul(space, chain) for chain in found]


def _converted(engine: Any, constants: list[sp.Expr]) -> Engine:
    """The engine in an exact domain that also holds these constants."""
    linear, old = engine.linear, engine.linear.domain
    arrays = [linear.jacobian, linear.slope, linear.known, engine.field.point]
    entries = [[old.to_sympy(x) for x in array.flat] for array in arrays]
    domain = exact_domain([*getattr(old, "atoms", ()), *constants, *(x for group in entries for x in group)])
    jacobian, slope, known, point = (
        domain.array(e).reshape(a.shape) for e, a in zip(entries, arrays, strict=True)
    )
    linear = replace(linear, domain=domain, jacobian=jacobian, slope=slope, known=known)
    return replace(engine, linear=linear, field=replace(engine.field, domain=domain, point=point))
