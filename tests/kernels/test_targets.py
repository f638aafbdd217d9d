import functools
import re
import runpy
import sys

import mpmath
import numpy as np
import pytest
import sympy as sp
from kernel_checks import ACTIVATIONS, CHECKS, LOSSES, check_jet, definitions
from kernel_targets import TARGETS, Printed, built, flat, in_float64, require, source_of
from numpy.testing import assert_allclose

import symplateau as spl
from symplateau import kernels
from symplateau.codegen.kernel import load, module_source
from symplateau.codegen.tensors import rank
from symplateau.symbolic import catalog, export

a, y, t, beta = sp.symbols("a y t beta")
SWISH, LOG_COSH = a / (1 + sp.exp(-beta * a)), sp.Lambda((y, t), sp.log(sp.cosh(y - t)))
HARD = {
    "mish": a * sp.tanh(sp.log(1 + sp.exp(a))),
    "langevin": sp.coth(a) - 1 / a,
    "decimals": 0.5 * a * (1 + sp.tanh(0.7978845608 * (a + 0.044715 * a**3))),
    "gumbel": sp.exp(-sp.exp(-a)),
    "gudermannian": sp.atan(sp.sinh(a)),
    "sech": sp.sech(a) + SWISH.subs(beta, -2),
}


JETS = (*(f"{name}_jet3" for name in ACTIVATIONS if name != "relu"), *(f"{name}_jet2" for name in LOSSES))


@functools.cache
def theory():
    return tuple(kernel.name for kernel in export._theory())


def stand_in(name, target):
    """The target's kernel, with the signature and the batch axes of NumPy's."""
    original, ranks = getattr(kernels, name), [rank(symbol) for symbol in definitions()[name].arguments]

    def single(*values):
        inputs = max(values, key=np.ndim).shape[-1] if any(ranks) else 2
        return printed(theory() if any(ranks) else JETS, target, inputs)(name, *values)

    @functools.wraps(original)
    def kernel(*values):
        results = original(*values)  # for their shapes alone
        values = [np.asarray(value, float) for value in values]
        batch = np.broadcast_shapes(*(x.shape[: x.ndim - r] for x, r in zip(values, ranks, strict=True)))
        wide = [np.broadcast_to(x, batch + x.shape[x.ndim - r :]) for x, r in zip(values, ranks, strict=True)]
        rows = np.array([single(*(x[index].copy() for x in wide)) for index in np.ndindex(batch)])
        shapes = [np.shape(result) for result in (results if isinstance(results, tuple) else [results])]
        ends = np.cumsum([np.prod(shape[len(batch) :], dtype=int) for shape in shapes])
        parts = tuple(map(np.reshape, np.split(rows, ends[:-1], axis=1), shapes))
        return parts if isinstance(results, tuple) else parts[0]

    return kernel


printed = functools.cache(Printed)


@pytest.mark.parametrize("target", TARGETS[1:])
def test_every_target_passes_the_checks_of_the_numpy_kernels(target, monkeypatch):
    checks = dict.fromkeys(run for name in theory() for run in CHECKS[name])
    with monkeypatch.context() as patch:
        for name in theory():
            patch.setattr(kernels, name, stand_in(name, target))
        for run in checks:
            run()
    for name in JETS:
        check_jet(name, stand_in(name, target))


@pytest.mark.parametrize("target", TARGETS[1:])
def test_every_flipped_sign_of_a_jet_is_noticed(target):
    functions = Printed(JETS, target, flippable=True)

    def check(name):
        check_jet(name, lambda points, *rest: np.transpose([functions(name, x, *rest) for x in points]))

    for name in JETS:
        check(name)
    assert len(functions.owners) > 40
    assert not functions.unnoticed(check)


@functools.cache
def sample(name):
    """Arguments in general position, and what the NumPy kernel makes of them."""
    rng, ranks = np.random.default_rng(0), map(rank, definitions()[name].arguments)
    values = [rng.normal(size=(5, 2)[:r] if name.startswith("moment_") else (2,) * r) for r in ranks]
    return values, flat(getattr(kernels, name)(*values))


def agrees_with_numpy(functions, name):
    values, expected = sample(name)
    assert np.allclose(functions(name, *values), expected, rtol=1e-9, atol=1e-12), name


@pytest.mark.parametrize("target", TARGETS[1:])
def test_every_flipped_sign_of_the_theory_is_noticed(target):
    functions = Printed(theory(), target, flippable=True)
    for name in theory():
        agrees_with_numpy(functions, name)
    assert len(functions.owners) > 150
    assert not functions.unnoticed(functools.partial(agrees_with_numpy, functions))


def test_numba_compiles_each_kind_of_operation():
    names = ("wei_jacobian", "moment_Q", "h_at_1")
    functions = Printed((*names, "gelu_jet3"), "numba", compiled=True)
    for name in names:
        agrees_with_numpy(functions, name)
    check_jet("gelu_jet3", functions.module.gelu_jet3)


@functools.cache
def hard_jet(name, target):
    kernel = catalog.activation_kernel("f", catalog.activation_expression(HARD[name]), 3)
    return load(module_source("", [kernel], target)).f_jet3


def gradients(target, function, points):
    """The jet, and autodiff's slope of each of its entries."""
    framework = require(target)
    if target == "jax":
        return framework.jit(framework.vmap(lambda x: (function(x), framework.jacrev(function)(x))))(points)
    mapped = framework.func.vmap(lambda x: (function(x), framework.func.jacrev(function)(x)))
    return mapped(framework.as_tensor(points))


@pytest.mark.parametrize(("name", "dtype"), [("mish", np.float64), *((name, np.float32) for name in HARD)])
@pytest.mark.parametrize("target", ["jax", "torch"])
def test_autodiff_is_finite_and_right_at_zero_and_in_the_tails(target, name, dtype):
    require(target)
    points = np.array([-1000, -100, -50, -3, -0.4, 0, 1e-6, 0.7, 1.2, 12, 100, 1000], dtype)
    results = in_float64(target, gradients, (target, hard_jet(name, target), points))
    values, slopes = (np.array([np.asarray(row) for row in part]) for part in results)
    assert values.dtype == slopes.dtype == dtype
    assert np.isfinite(slopes).all()
    true, eps = np.array(hard_jet(name, "numpy")(points)), np.finfo(dtype).eps
    assert (abs(values - true)[:3] <= 100 * eps * (abs(true[:3]) + abs(points * true[1:])) + 1e-35).all()
    assert_allclose(slopes[:3], true[1:], rtol=300 * eps, atol=300 * eps)


def test_constants_become_arguments_that_autograd_reaches():
    torch = require("torch")
    module = spl.generate_kernels(SWISH, target="torch")
    x, gain = torch.tensor([0.5, -1.0]), torch.tensor(1.5, dtype=torch.float64, requires_grad=True)
    value = module.activation(x, beta=gain)
    assert value.dtype == torch.float32
    value.sum().backward()
    assert gain.grad.item() == pytest.approx(sum(SWISH.diff(beta).subs({a: v, beta: 1.5}) for v in (0.5, -1)))
    on_meta = module.linearization(
        torch.empty(5, device="meta"), np.eye(2).tolist(), [1, 2], np.eye(2).tolist(), 1
    )
    assert (on_meta.device.type, on_meta.shape) == ("meta", (5, 6, 6))


def test_constants_follow_in_the_order_of_the_users_names():
    mu, scale = sp.symbols("mu scale")  # the second is renamed, and then sorts first
    module = spl.generate_kernels(mu * sp.tanh(scale * a), sp.Lambda((y, t), mu * (y - t) ** 2 + scale * y))
    assert module.activation(1, 2, 3) == pytest.approx(2 * np.tanh(3))
    assert module.loss(1, 3, 2, 5) == 13


def test_numba_kernels_serve_python_and_compiled_code():
    numba = require("numba")
    module, reference = (spl.generate_kernels(SWISH, target=target) for target in ("numba", "numpy"))
    jet, leading = module.activation_jet1, module.leading_at_1

    @numba.njit
    def compiled(x):
        return jet(x[0, 0], 2), jet(x, x[0]), leading(x[0], 0.5, 2, x)

    x = np.array([[0.3, -2], [1000, 0.0]])
    expected = (
        reference.activation_jet1(0.3, 2),
        reference.activation_jet1(x, x[0]),
        kernels.leading_at_1(x[0], 0.5, 2, x),
    )
    for ours, theirs in zip(compiled(x), expected, strict=True):
        assert_allclose(flat(ours), flat(theirs), rtol=1e-14)
    many = np.r_[np.linspace(-800, 800, 500_001), np.nan]
    assert_allclose(jet(many, beta=0.7), reference.activation_jet1(many, 0.7), rtol=1e-11, atol=1e-300)
    assert_allclose(
        flat(leading([1, 2], [3, 4, 5], 2, x)), flat(kernels.leading_at_1([1, 2], [3, 4, 5], 2, x))
    )
    with pytest.raises(ValueError, match="H must have the shape"):
        leading([1, 2, 3], 1, 1, x)


def test_written_files_need_only_their_framework(tmp_path):
    source = spl.generate_kernels(SWISH, LOG_COSH, tmp_path / "kernels.c", target="c", inputs=2)
    assert (tmp_path / "kernels.c").read_text("utf-8") == source
    assert re.findall("#include.*", source) == ["#include <math.h>"]
    assert "void activation_jet1(double a, double beta, double out[2])" in source
    assert built(source).loss_jet2
    for target, allowed in (
        ("numba", {"numpy", "math", "concurrent"}),
        ("jax", {"typing"}),
        ("torch", {"typing", "functools"}),
    ):
        imported = re.findall(r"^(?:from|import) (\w+)", "".join(source_of(JETS, target, None)), re.MULTILINE)
        assert set(imported) == {target, *allowed}


def test_only_our_own_file_is_replaced(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(f"# My notes on {export.MARK}")
    with pytest.raises(spl.InputError, match="not a file of generated kernels"):
        spl.generate_kernels(path=path)
    assert path.read_text().startswith("# My notes")
    path.write_text(f'"""{export.MARK}"""')
    spl.generate_kernels("erf", path=path)
    assert_allclose(runpy.run_path(str(path))["activation"](0.3), kernels.erf(0.3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "fortran"}, "must be one of"),
        ({"target": "c"}, "inputs"),
        ({"target": "c", "inputs": 10**6}, "inputs"),
        ({"inputs": 2}, "inputs"),
        ({"target": "c", "inputs": 2, "activation": sp.airyai(a)}, "C code for airyai"),
    ],
)
def test_bad_requests_are_named(options, message):
    with pytest.raises(spl.InputError, match=message):
        spl.generate_kernels(**options)


def test_a_missing_framework_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(spl.MissingExtraError, match="pip install jax"):
        spl.generate_kernels(target="jax")


def test_the_erfc_of_jax_kernels_is_right_to_rounding_and_under_autodiff():
    require("jax")
    points = np.r_[np.random.default_rng(0).uniform(-6, 26, 300), 0, 1e-9, 1e200, -np.inf, np.inf, np.nan]
    kernel = spl.generate_kernels(1 - sp.erf(a), target="jax").activation
    values, slopes = map(np.asarray, in_float64("jax", gradients, ("jax", kernel, points)))
    true = np.array([float(mpmath.erfc(x)) for x in points[:-4]])
    assert (abs(values[:-4] / true - 1) <= np.finfo(float).eps * (4 + points[:-4] ** 2)).all()
    np.testing.assert_array_equal(values[-4:], [0, 2, 0, np.nan])
    assert_allclose(slopes[:-4], -2 * np.exp(-(points[:-4] ** 2)) / np.sqrt(np.pi), rtol=1e-13)
