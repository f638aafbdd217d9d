import functools
import re
import runpy
import sys

import numpy as np
import pytest
import sympy as sp
from kernel_checks import ACTIVATIONS, LOSSES, POINTS, derivatives
from kernel_targets import TARGETS, built, flat, in_float64, printed, require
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
    "sech": sp.sech(a) + SWISH.subs(beta, -2),
}


@functools.cache
def jets():
    names = ("tanh", "logistic", "erf", "gelu")
    found = [catalog.activation_kernel(name, catalog.ACTIVATIONS[name], 3) for name in names]
    return [*found, catalog.loss_kernel("binary_cross_entropy", catalog.LOSSES["binary_cross_entropy"], 2)]


def check_jet(name, function):
    base, _, order = name.partition("_jet")
    reference, rest = (ACTIVATIONS[base], ()) if base in ACTIVATIONS else (LOSSES[base], (0.25,))
    for point in POINTS:
        expected = derivatives(reference, point, *rest)[: int(order) + 1]
        assert_allclose(function(point, *rest), expected, rtol=1e-12, atol=1e-240)


@pytest.mark.parametrize("target", TARGETS[1:])
def test_jets_agree_with_finite_differences(target):
    for name, function in printed(jets(), target).items():
        check_jet(name, function)


@pytest.mark.parametrize("target", TARGETS[1:])
def test_every_flipped_sign_is_noticed(target, monkeypatch):
    """Each sign of the printed text is flipped in a copy of the function, and all are built at once."""
    kernel, backend = jets()[1], export.C(1) if target == "c" else target
    require(target)
    opening = module_source("", [], backend)
    text = module_source("", [kernel], backend)[len(opening) :]
    arithmetic = text[: text.index("def _logistic_jet3_loop")] if target == "numba" else text
    signs = [m.start() for m in re.finditer(r"[+-](?!>)", arithmetic)]
    assert len(signs) >= 5
    mutants = [text[:i] + {"+": "-", "-": "+"}[text[i]] + text[i + 1 :] for i in signs]
    source = opening + "".join(
        m.replace("logistic_jet3", f"mutant{k}") for k, m in enumerate([text, *mutants])
    )
    monkeypatch.setattr("kernel_targets.module_source", lambda *_: source)
    copies = [type(kernel)(f"mutant{k}", "", kernel.arguments, kernel.outputs) for k in range(len(signs) + 1)]
    original, *flipped = printed(copies, target).values()
    check_jet(kernel.name, original)
    for function in flipped:
        with pytest.raises(AssertionError):
            check_jet(kernel.name, function)


@pytest.mark.parametrize("target", TARGETS[1:])
def test_the_theory_agrees_with_the_numpy_kernels(target):
    # Compiling is slow there, so those targets take one kernel with each kind of operation.
    few = ("wei_jacobian", "moment_Q", "h_at_1")
    theory = [kernel for kernel in export._theory() if target in ("c", "torch") or kernel.name in few]
    functions, rng = printed(theory, target, inputs=3), np.random.default_rng(0)
    for kernel in theory:
        values = [rng.normal(size=(3,) * rank(symbol)) for symbol in kernel.arguments]
        if kernel.name.startswith("moment_"):
            values = [rng.normal(size=(5, 3)[: rank(symbol)]) for symbol in kernel.arguments]
        expected = flat(getattr(kernels, kernel.name)(*values))
        assert_allclose(functions[kernel.name](*values), expected, rtol=1e-9, atol=1e-12, err_msg=kernel.name)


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
    points = np.array([-1000, -100, -3, -0.4, 0, 1e-6, 0.7, 1.2, 12, 100, 1000], dtype)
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
        imported = re.findall(r"^(?:from|import) (\w+)", module_source("", jets(), target), re.MULTILINE)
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
