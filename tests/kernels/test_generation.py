import os
import runpy
import subprocess
import sys
from pathlib import Path

import mpmath
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import symplateau as spl
from symplateau import cli, kernels
from symplateau.codegen.kernel import compile_expressions
from symplateau.codegen.page import Page
from symplateau.model import Activation
from symplateau.series.domains import FLOATS, Multiprecision
from symplateau.symbolic import components, generate, perceptron
from symplateau.symbolic.charts import CENTER
from symplateau.symbolic.derivations import expansions
from symplateau.symbolic.expectations import H

ROOT = Path(__file__).parents[2]
x, y, t = sp.symbols("x y t")


def test_committed_files_are_what_derive_writes():
    # A process of its own with another hash seed: the output may not depend on the order of sets.
    command = [sys.executable, "-m", "symplateau", "derive", "--check", "--out", ROOT]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONHASHSEED": "7"})
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
def two_files(monkeypatch):
    files = {
        generate.PAGES / "a.md": f"{generate.MARK} a\n",
        generate.KERNELS / "_a.py": f"# {generate.MARK}\n",
    }
    monkeypatch.setattr(generate, "generated_files", lambda progress: files)


@pytest.mark.usefixtures("two_files")
def test_check_finds_missing_stale_and_orphaned_files(tmp_path, capsys):
    def derive(*options):
        return cli.main(["derive", "--out", str(tmp_path), *options]), capsys.readouterr().out

    assert derive("--check")[0] == 1
    assert not list(tmp_path.iterdir())
    assert derive()[0] == derive("--check")[0] == 0

    page, notes = tmp_path / "derivations/a.md", tmp_path / "derivations/notes.md"
    page.write_text(page.read_text() + "edited")
    notes.write_text("mine")
    status, output = derive("--check")
    assert status == 1
    assert f"stale: {page}" in output
    assert f"orphaned: {notes}" in output
    derive()
    assert "edited" not in page.read_text()
    assert notes.read_text() == "mine"


@pytest.mark.usefixtures("two_files")
def test_a_clone_with_windows_line_endings_is_fresh(tmp_path):
    assert cli.main(["derive", "--out", str(tmp_path)]) == 0
    for path in tmp_path.rglob("*.*"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert cli.main(["derive", "--check", "--out", str(tmp_path)]) == 0


@pytest.mark.usefixtures("two_files")
def test_derive_does_not_overwrite_a_file_of_the_users(tmp_path):
    (tmp_path / "derivations").mkdir()
    (tmp_path / "derivations/a.md").write_text("mine")
    assert cli.main(["derive", "--out", str(tmp_path)]) == 2
    assert (tmp_path / "derivations/a.md").read_text() == "mine"


@pytest.mark.usefixtures("two_files")
def test_an_interrupted_derive_leaves_no_half_written_file(tmp_path, monkeypatch):
    write = Path.write_bytes

    def interrupted(path, content):
        write(path, content[:3])
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_bytes", interrupted)
    assert cli.main(["derive", "--out", str(tmp_path)]) == 130
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_the_componentwise_check_notices_a_flipped_sign():
    samples = components.split(components.flow(CENTER, 1, 2), 2)[2]
    page = Page("test", "", "")
    right = expansions.derive()["u'"]
    for rate in (right, right.subs(perceptron.c, -perceptron.c)):
        assert rate.has(H)
        page.confirm("check", *components.differences(rate, samples, 2, order=2))
    assert [comparison.agrees for comparison in page.comparisons] == [True, False]


def test_a_users_kernels_in_memory_and_as_a_standalone_module(tmp_path):
    odd = sp.Symbol("x y'); import os #")
    mish = odd * sp.tanh(sp.log(1 + sp.exp(odd)))
    path = tmp_path / "mish.py"
    module = spl.generate_kernels(mish, sp.Lambda((y, t), sp.log(sp.cosh(y - t))), path)
    assert "import os" not in path.read_text()
    assert "symplateau import" not in path.read_text()

    for jet in (module.activation_jet2, runpy.run_path(str(path))["activation_jet2"]):
        assert_allclose(jet(0.3), [float(mish.diff(odd, k).subs(odd, 0.3)) for k in range(3)])
        assert_allclose(jet([-1000, 1000]), [[0, 1000], [0, 1], [0, 0]])
    assert_allclose(module.loss_jet2(1000, 0), [1000 - np.log(2), 1, 0])
    moments = (0.3, np.eye(2), [1, 2], 2 * np.eye(2), 4)
    assert_allclose(module.linearization(*moments), kernels.linearization(*moments))


@pytest.mark.parametrize(
    "expression",
    [
        sp.exp(x) / (1 + sp.exp(x)),
        sp.log(2 + sp.exp(3 * x)) / 3,
        2 / (3 + sp.exp(-2 * x)) ** 2,
        x / 2 + x * sp.erf(x) / 2,
        0.5 * x * (1 + sp.tanh(0.8 * (x + 0.044715 * x**3))),
        x / sp.sqrt(1 + x**2.0),
        sp.sech(x),
        sp.atan(x),
        sp.exp(-(x**2)) * sp.sin(x),
    ],
    ids=str,
)
def test_a_users_activation_is_accurate_in_the_tails_however_it_is_spelled(expression):
    points = [-1000, -6, 0.3, 6, 1000]
    reference = sp.lambdify(x, sp.nsimplify(expression, rational=True), "mpmath")
    with mpmath.workdps(80):
        expected = [[float(d) for d in mpmath.diffs(reference, mpmath.mpf(a), 2)] for a in points]
    assert_allclose(
        np.transpose(Activation.of(expression).jet(np.array(points), 2)), expected, rtol=1e-11, atol=1e-60
    )


def test_compiled_expressions_avoid_the_traps_of_lambdify():
    constant, digits, power = compile_expressions([x], [3, 0.1234567890123456 * x, x**30])(np.array([1, 10]))
    assert constant.tolist() == [3, 3]
    assert digits[0] == 0.1234567890123456
    assert_allclose(power[1], 1e30)
    (total,) = compile_expressions([x], [sp.Add(*(x**k for k in range(5000)))])(0.5)
    assert_allclose(total, 2)


@pytest.mark.parametrize("constant", [1 + sp.tanh(2), 1 / (1 - sp.tanh(200)), 1 - sp.erf(20), sp.exp(800)])
def test_a_constant_is_printed_as_its_value(constant):
    values = compile_expressions([x], [constant, constant * x])(1)
    assert_allclose(values, float(constant.evalf(maxn=1000)), rtol=1e-15)


def test_the_mpmath_target_keeps_every_digit():
    with mpmath.workdps(60):
        (value,) = compile_expressions([x], [sp.tanh(x / 3) + sp.pi + sp.sqrt(2)], "mpmath")(mpmath.mpf(1))
        assert abs(value - mpmath.tanh(mpmath.mpf(1) / 3) - mpmath.pi - mpmath.sqrt(2)) < 1e-58


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("__import__('os')",), "must be one of"),
        ((x * y,), "exactly one symbol"),
        ((sp.Function("f")(x),), "give these values"),
        ((sp.Max(0, x),), "kink"),
        (("tanh", sp.Lambda((y, t), abs(y - t))), "kink"),
        (("tanh", sp.Lambda((y, t), t**2)), "does not depend"),
        (("tanh", "hinge"), "must be one of"),
        ((sp.I * x,), "real"),
    ],
)
def test_bad_functions_are_refused(arguments, message):
    with pytest.raises(spl.SymplateauError, match=message):
        spl.generate_kernels(*arguments)


@pytest.mark.parametrize(
    "phi", [sp.airyai(x), sp.Si(x), sp.besselj(1, x), sp.LambertW(sp.exp(x)), sp.loggamma(3 + x**2)]
)
def test_special_functions_run_in_float64_and_in_mpmath(phi):
    expected = [float(phi.diff(x, order).subs(x, 0.3)) for order in range(3)]
    for domain in (FLOATS, Multiprecision(15)):
        points = domain.from_floats([0.3])
        jet = np.ravel(Activation.of(phi).jet(points, 2, domain))
        assert jet.dtype == points.dtype
        assert_allclose(jet.astype(float), expected, rtol=1e-12)


def test_tanh_is_recognized_as_sinh_over_cosh():
    jet = Activation.of(sp.sinh(x) / sp.cosh(x)).jet(np.array([-1000.0, 0.5]), 2)
    assert_allclose(jet, kernels.tanh_jet2([-1000, 0.5]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": ROOT}, "path"),
        ({"path": 3}, "path"),
        ({"activation": sp.Integral(sp.exp(-(y**2)), (y, 0, x))}, "doit"),
        ({"activation": sp.Sum(x**y, (y, 1, 3))}, "doit"),
        ({"activation": sp.zeta(3) * x}, "code for zeta"),  # only the check in mpmath lacks it
        ({"activation": sp.cbrt(-2) * x}, "real"),
    ],
)
def test_what_cannot_be_generated_is_named(options, message):
    with pytest.raises(spl.InputError, match=message):
        spl.generate_kernels(**options)
