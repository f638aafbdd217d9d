import ast
import subprocess
import sys
from pathlib import Path

import pytest

import symplateau as spl

PACKAGE = Path(spl.__file__).parent
LAYERS = [
    *("errors", "validation", "files", "progress", "estimate"),
    *("codegen", "simd", "series", "manifold", "bifurcations", "symbolic", "kernels", "curvature", "model"),
    *("optimize", "dynamics", "plateau", "proof", "diagnosis"),
    *("examples", "claims", "plots", "cli", "__main__", "__init__"),
]


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module == "symplateau":
            yield from (alias.name for alias in node.names if alias.name != "__version__")
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("symplateau."):
            yield node.module.split(".")[1]


def test_imports_run_one_way():
    upward = [
        (str(path.relative_to(PACKAGE)), layer)
        for path in PACKAGE.rglob("*.py")
        for layer in imported_layers(path)
        if LAYERS.index(layer) > LAYERS.index(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
    ]
    assert upward == []


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_importing_the_package_and_its_command_loads_no_library():
    code = "import sys, symplateau, symplateau.cli; print({'numpy', 'sympy', 'scipy'} & set(sys.modules))"
    assert run(code).stdout == "set()\n"


def test_every_public_name_loads():
    assert all(getattr(spl, name).__name__.rpartition(".")[2] == name for name in spl.__all__)
    with pytest.raises(AttributeError):
        spl.no_such_name  # noqa: B018


def test_a_missing_extra_names_its_command(tmp_path):
    code = "import sys; sys.modules['matplotlib'] = None; from symplateau.cli import main; "
    result = run(code + f"sys.exit(main(['figures', '--out', {str(tmp_path)!r}]))")
    assert result.returncode == 2
    assert 'pip install ".[plot]"' in result.stderr
