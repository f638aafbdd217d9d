"""The claims of `verify` are not empty: each fails when the code is broken, and their constants are right."""

import json
import re
import subprocess
import sys
from pathlib import Path

import exact_values
import numpy as np
import pytest
from mutation_table import MUTATIONS
from mutations import key_of

from symplateau import claims


def test_every_claim_has_a_mutation():
    assert sorted(MUTATIONS) == sorted(map(key_of, claims.all_claims()))


@pytest.mark.skipif(sys.platform != "linux", reason="Each mutation runs in a fork.")
def test_every_claim_measures_an_error_under_its_mutation():
    script = Path(__file__).parents[1] / "mutations.py"
    outcomes = json.loads(subprocess.run([sys.executable, script], capture_output=True, check=True).stdout)
    assert {key: outcome for key, outcome in outcomes.items() if outcome != ["fails", True]} == {}


def test_every_long_constant_of_the_claims_is_regenerated_without_the_package():
    regenerated = np.abs(np.concatenate(list(exact_values.values().values())))
    sources = "".join(path.read_text("utf-8") for path in Path(claims.__file__).parent.glob("*.py"))
    constants = re.findall(r"\d+\.\d{5,}", sources)
    assert len(constants) > 35
    for constant in constants:
        assert np.abs(regenerated - float(constant)).min() < 10.0 ** -len(constant.partition(".")[2]), (
            constant
        )
