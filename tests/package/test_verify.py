import json
import os
import subprocess
import sys

import numpy as np
import pytest

import symplateau as spl
from symplateau import claims, cli, kernels
from symplateau.claims import cases
from symplateau.claims.registry import Evidence


def test_verify_passes_and_finds_every_correction(capsys):
    assert cli.main(["verify", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert {row["status"] for row in rows} == {"holds", "corrected"}
    corrected = [row["name"] for row in rows if row["status"] == "corrected"]
    assert sorted(name[:12] for name in corrected) == [*(f"Correction {k}" for k in "12345"), "Møller (4.5)"]


def test_a_wrong_kernel_fails_the_command(monkeypatch, capsys):
    right = kernels.linearization
    monkeypatch.setattr(kernels, "linearization", lambda lam, H, P, Q, R: right(lam, -H, P, Q, R))
    assert cli.main(["verify", "--only", "Ã_λ"]) == 1
    assert "fails: 2" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("evidence", "status"),
    [
        ((0, 1), "holds"),
        ((np.nan, 1), "fails"),
        ((0, 1, 2), "corrected"),
        ((0, 1, 0.5), "fails"),
        ((2, 1, 3), "fails"),
    ],
)
def test_statuses(evidence, status):
    assert Evidence("", *evidence).status == status


def test_a_users_plateau_says_what_does_not_apply():
    report = spl.verify(cases.two_outputs())
    reasons = {result.name.partition(":")[0]: (result.status, result.evidence) for result in report}
    assert report.passed
    assert reasons["Theorem 1"][0] == "holds"
    assert reasons["Proposition 1"][0] == "not applicable"
    assert "one output" in reasons["Proposition 1"][1]
    assert report._repr_html_().count("<tr>") == len(report) + 1


@pytest.mark.parametrize(("a", "b"), [(1e6, 1), (1e-6, 1), (1, 1e6), (1, 1e-6)])
def test_claims_stand_on_rescaled_data(a, b):
    plateau = cases.few_samples()
    data = spl.Data(plateau.narrow.data.inputs * a, plateau.narrow.data.targets * b)
    rescaled = spl.find_plateau(plateau.narrow.with_data(data), plateau.minimum.theta * [1 / a, 1 / a, b])
    report = spl.verify(rescaled)
    assert [result for result in report if result.status == "fails"] == []
    assert sum(result.status == "holds" for result in report) >= 15


def test_bad_arguments():
    with pytest.raises(spl.InputError, match="Plateau"):
        claims.verify("example")
    assert cli.main(["verify", "--only", "no such claim"]) == 2


def test_the_command_prints_in_an_encoding_without_greek():
    command = [sys.executable, "-m", "symplateau", "verify", "--only", "Lemma 1"]
    result = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert (result.returncode, result.stderr) == (0, b"")  # a pipe gets no progress bar
    assert "holds" in result.stdout.decode("cp1252")


def test_no_progress_bar_without_standard_error(monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    assert spl.verify(only="Lemma 2", progress=True).passed
