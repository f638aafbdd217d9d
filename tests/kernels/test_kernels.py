import ast
import inspect
import subprocess
import sys

import numpy as np
import pytest
from kernel_checks import check, definitions
from numpy.testing import assert_allclose

from symplateau import SymplateauError, kernels
from symplateau.codegen.tensors import rank


@pytest.mark.parametrize("name", kernels.__all__)
def test_kernel_agrees_with_an_independent_route(name):
    check(name)


def is_zeros(node):
    return isinstance(node, ast.Call) and ast.unparse(node.func) == "np.zeros"


def signs(function):
    """Every plus and minus in a function's arithmetic, less those of shapes and indices."""

    def walk(node):
        is_size = isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) in ("batch", "p")
        if is_size or is_zeros(node) or isinstance(node, ast.keyword):
            return
        adds = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)
        if (adds and not is_zeros(node.right)) or isinstance(node, ast.UnaryOp):
            yield node
        for child in [node.value] if isinstance(node, ast.Subscript) else ast.iter_child_nodes(node):
            yield from walk(child)

    return [node for statement in function.body[1:] for node in walk(statement)]


def mutants(kernel):
    """The kernel with one sign flipped, in every way: inside it, and on its first result."""
    original = ast.parse(inspect.getsource(kernel))
    flipped = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.USub: ast.UAdd}
    for node in signs(original.body[0]):
        sign, node.op = node.op, flipped[type(node.op)]()
        yield original, f"line {node.lineno}, column {node.col_offset}"
        node.op = sign
    result = original.body[0].body[-1]
    if isinstance(result.value, ast.Tuple):
        result.value.elts[0] = ast.UnaryOp(ast.USub(), result.value.elts[0])
    else:
        result.value = ast.UnaryOp(ast.USub(), result.value)
    yield ast.fix_missing_locations(original), "the result"


@pytest.mark.parametrize("name", kernels.__all__)
def test_every_flipped_sign_is_noticed(name, monkeypatch):
    check(name)  # this also builds the cached plateaus, before anything is tampered with
    kernel, missed = getattr(kernels, name), []
    for tree, where in mutants(kernel):
        module = compile(tree, "<mutant>", "exec")
        monkeypatch.setattr(kernel, "__code__", next(c for c in module.co_consts if inspect.iscode(c)))
        try:
            check(name)
        except (AssertionError, RuntimeWarning, SymplateauError, np.linalg.LinAlgError):
            continue
        missed.append(where)
    assert not missed


def test_kernels_import_without_sympy_or_numba():
    code = "import sys; from symplateau import kernels; print({'sympy', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("name", kernels.__all__)
def test_kernels_broadcast_over_batches_and_take_integer_lists(name):
    kernel, rng = getattr(kernels, name), np.random.default_rng(0)
    arguments = list(inspect.signature(kernel).parameters)
    ranks = {str(a): 2 if name.startswith("r_") else rank(a) for a in definitions()[name].arguments}
    values = [rng.integers(1, 30, size=(2,) * ranks[s]) for s in arguments]

    def outputs(*values):
        result = kernel(*values)
        return result if isinstance(result, tuple) else (result,)

    for position, value in enumerate(values):
        batch = np.stack([value, value + 1, value + 2])
        batched = outputs(*values[:position], batch.tolist(), *values[position + 1 :])
        single = outputs(*values[:position], batch[2].astype(float), *values[position + 1 :])
        for many, one in zip(batched, single, strict=True):
            assert many.dtype == float
            assert many.shape == (3, *np.shape(one))
            assert_allclose(many[2], one, rtol=1e-9)


@pytest.mark.parametrize("shapes", [((40_962,), (40_961,)), ((2, 17_000), (3, 1))])
def test_large_batches_that_do_not_broadcast_are_refused(shapes):
    with pytest.raises(ValueError, match="broadcast"):
        kernels.binary_cross_entropy_jet2(*map(np.ones, shapes))


def test_a_number_serves_for_a_vector_and_no_samples_give_zero():
    w1, w2 = np.random.default_rng(0).normal(size=(2, 3))
    found, expected = (kernels.center_to_xi(w1, w2, 1, 2, w_star, 3) for w_star in (0, np.zeros(3)))
    assert_allclose(np.hstack(found), np.hstack(expected))
    empty = np.zeros((4, 0))
    assert kernels.moment_R(empty, empty, empty).tolist() == [0] * 4


def test_the_parts_of_the_softmax_hessian_are_separate_arrays():
    *_, diagonal, factor = kernels.softmax_cross_entropy_jet2([0.3, 1], [0, 1])
    assert not np.shares_memory(diagonal, factor)


@pytest.mark.parametrize(
    ("name", "batches"),
    [
        ("gelu_jet2", [(40_000,)]),
        ("silu", [(1, 2, 33_000)]),
        ("poisson_jet2", [(3, 1), (34_000,)]),
        ("softmax_cross_entropy_jet2", [(200, 200), (200,)]),
        ("leading_at_1", [(33_000,), (33_000,), (), ()]),
        ("leading_at_1", [(33_000,), (2, 1), (1,), (33_000,)]),
        ("wei_jacobian", [(), (), (33_000,), ()]),
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_a_large_batch_gives_what_its_points_give_alone(name, batches, order):
    kernel, rng = getattr(kernels, name), np.random.default_rng(0)
    tails = [(2,) * rank(argument) for argument in definitions()[name].arguments]
    values = [
        rng.uniform(-9 if "gelu" in name else 1, 2, (*b, *tail)).copy(order)
        for b, tail in zip(batches, tails, strict=True)
    ]
    batch, results = np.broadcast_shapes(*batches), kernel(*values)
    for index in [
        (0,) * len(batch),
        (-1,) * len(batch),
        *map(tuple, rng.integers(batch, size=(9, len(batch)))),
    ]:
        alone = kernel(*(np.broadcast_to(x, batch + t)[index] for x, t in zip(values, tails, strict=True)))
        for many, one in zip(results, alone, strict=True) if isinstance(alone, tuple) else [(results, alone)]:
            assert many.shape == batch + one.shape
            assert_allclose(many[index], one, rtol=1e-13, atol=1e-15)
