"""Source code is not part of a cache key, so these tests require a new version for every change of arithmetic."""

import contextlib
import json

import numpy as np
import pytest
from golden_cases import CASES, GOLDEN_FILE, compute_outputs, get_versions, write_inputs

TOLERANCE = 1e-4  # in probability
GOLDEN = json.loads(GOLDEN_FILE.read_text())
UPDATE_COMMAND = "python tests/golden/golden_cases.py"


@pytest.fixture(scope="module")
def golden_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("golden")
    with contextlib.chdir(directory):
        write_inputs()
    return directory


@pytest.mark.parametrize("case", CASES)
def test_predictions_change_only_with_a_version(case, golden_directory, monkeypatch):
    monkeypatch.chdir(golden_directory)
    expected = GOLDEN.get(case, {})
    assert expected.get("versions") == get_versions(case), f"no predictions for these versions: run {UPDATE_COMMAND}"
    np.testing.assert_allclose(
        compute_outputs(case, expected["settings"]),
        expected["outputs"],
        rtol=0,
        atol=TOLERANCE,
        err_msg=f"The arithmetic of {case} changed. If that is intended, raise the model's `version`, or "
        f"PROTOCOL_VERSION if the change affects every model, and run {UPDATE_COMMAND}",
    )
