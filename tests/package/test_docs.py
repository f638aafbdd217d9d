"""Every example in the README and docs/ runs, and prints what its page shows."""

import re
import runpy
from pathlib import Path

import pytest

import symplateau as spl

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text("utf-8")], ids=lambda p: p.name
)
def test_examples(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    namespace, script = {}, tmp_path / "example.py"
    for code, shown in EXAMPLE.findall(page.read_text("utf-8")):
        for framework in re.findall(r"import (torch|jax)", code):
            pytest.importorskip(framework)
        script.write_text(code, "utf-8")
        namespace = runpy.run_path(str(script), namespace)
        printed = capsys.readouterr().out
        assert not shown or printed == shown


@pytest.mark.parametrize("page", [*PAGES, *sorted((ROOT / "derivations").glob("*.md"))], ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+\.(?:md|png|py))", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_page_lists_every_public_name():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in spl.__all__ if f"`{name}" not in text] == []
