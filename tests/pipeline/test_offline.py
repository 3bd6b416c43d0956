"""A bundle goes to another directory, is run there without the installed package, and its records come back."""

import json
import zipfile
from pathlib import Path

import pytest
from support import SERIAL, run_command

from knowtrace.config.params import read_params
from knowtrace.core import layout
from knowtrace.core.errors import KnowtraceError
from knowtrace.experiments.record_cache import find_record
from knowtrace.offline.bundle import find_check_files, write_bundle
from knowtrace.plans import make_all_plans
from knowtrace.study.exchange import collect_records, read_records, select_trainings

PARAMS = """
datasets: {simulated: {source: simulated}}
split: {seed: 0}
train: {datasets: [simulated], folds: [1, 2], seed: 0, max_epochs: 1, patience: 1}
models: {bkt: {}, skill_average: {}, dkt: {}}
ablations: {}
audits: {}
kqn_analyses: {}
gate: {tolerance: 0.005}
"""
CUSTOM_MODEL = """
import sys

from torch import nn

import knowtrace
from knowtrace.models.base import Model


class SkillAverage(Model):
    def __init__(self, settings, catalogue):
        super().__init__(settings, catalogue)
        self.logits = nn.Embedding(catalogue.joint_skills, 1)
        print("package:", knowtrace.__file__, sorted({"dvc", "polars", "pandera"} & set(sys.modules)))

    def forward(self, batch):
        return self.logits(batch.skill).squeeze(-1)
"""


@pytest.fixture
def plans(in_simulated_study):
    Path("params.yaml").write_text(PARAMS)
    Path("models").mkdir()
    Path("models/skill_average.py").write_text(CUSTOM_MODEL)
    return make_all_plans(read_params())


def test_records_come_back_under_the_studys_cache_keys(plans, tmp_path_factory):
    stages, remote = ["train@*-bkt", "*skill_average"], tmp_path_factory.mktemp("remote")
    trainings = select_trainings(plans, stages, include_finished=False)
    write_bundle(remote / "study.pyz", trainings, {}, python_version=None, platform="")
    output = run_command("python", "study.pyz", "train", cwd=remote)
    assert "the records of 4 of 4 trainings" in output
    assert f"package: {next(remote.glob('knowtrace-*'))}/src/knowtrace/__init__.py []" in output

    records = read_records(remote / "records.json")
    assert collect_records(plans, records) == 4
    assert select_trainings(plans, stages, include_finished=False) == []
    assert select_trainings(plans, stages, include_finished=True) == trainings
    assert [training.model.name() for training in select_trainings(plans, [], False)] == ["dkt", "dkt"]
    imported, local = find_record(trainings[2].identity, "test"), trainings[2].run(SERIAL)
    assert imported.to_json() | {"seconds": 0} == local.to_json() | {"seconds": 0}

    Path("params.yaml").write_text(PARAMS.replace("bkt: {}", "bkt: {cap: 0.3}"))
    assert collect_records(make_all_plans(read_params()), records) == 2


def test_a_bundle_with_checks_holds_the_cuda_tests_and_no_raw_data(plans):
    write_bundle(Path("checks.pyz"), [], find_check_files(["simulated"]), python_version=None, platform="")
    names = zipfile.ZipFile("checks.pyz").namelist()
    assert {"tests/cuda/test_training_on_cuda.py", "benchmarks/five_folds.py"} <= set(names)
    assert {name.split("/")[1] for name in names if name.startswith("data/")} == {"clean", "folds", "graph"}


def test_an_unknown_stage_is_an_error(plans):
    with pytest.raises(KnowtraceError, match="no training stage matches 'dkt'"):
        select_trainings(plans, ["dkt"], include_finished=False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([], "is not a file of records"),
        ({"format": layout.RESULT_FORMAT, "rows": []}, "is not a file of records"),
        ({"format": layout.RESULT_FORMAT, "records": [{"training": {}}]}, "is not a file of records"),
        ({"format": 99, "records": []}, "has format 99"),
    ],
)
def test_another_file_is_not_taken_for_records(content, message, tmp_path):
    (tmp_path / "records.json").write_text(json.dumps(content))
    with pytest.raises(KnowtraceError, match=message):
        read_records(tmp_path / "records.json")
