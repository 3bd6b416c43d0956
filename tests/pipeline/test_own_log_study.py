"""A study of a user's log, through real DVC. Its raw file cannot be downloaded, so DVC must do without it."""

import csv
import os
import shutil
from functools import partial
from unittest import mock

import pytest
from dvc_support import check_experiment, commit_all, read_tables
from logs import explode_skills, make_synthetic_log
from support import run_command

pytestmark = pytest.mark.xdist_group("own_log_study")

QUICK_MODELS = """\
models:
  bkt: {}
  dkt: {embedding: 4, hidden: [4], dropout: 0.2, max_epochs: 1, one_fold_on: [log]}
  tally: {trees: 5, max_epochs: 2}
"""


@pytest.fixture(scope="module", autouse=True)
def _use_fork_server(fork_server_environment):
    with mock.patch.dict(os.environ, fork_server_environment):
        yield


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("own_log")
    explode_skills(make_synthetic_log()).rename({"student": "${pupil}"}).write_csv(
        root / "my 'log'.TSV", separator="\t"
    )
    init_command = ["knowtrace", "init", "own", "--data", "my 'log'.TSV"]
    assert "no student column" in run_command(*init_command, cwd=root, status=1)
    run_command(*init_command, "--columns", "student=${pupil}", cwd=root)
    params_file = root / "own/params.yaml"
    shutil.copyfile(params_file, root / "initial_params.yaml")
    params = params_file.read_text()
    params_file.write_text(params[: params.index("models:")] + QUICK_MODELS + params[params.index("ablations:") :])
    run_in_study = partial(run_command, cwd=root / "own", KNOWTRACE_DEVICE="cpu")
    run_in_study("knowtrace", "run", "--jobs", "1")
    run_in_study("dvc", "remote", "add", "--default", "local", root / "remote")
    commit_all(run_in_study)
    return root / "own"


def test_a_small_log_gets_small_batches_as_in_fit(study_directory):
    params = (study_directory.parent / "initial_params.yaml").read_text()
    assert "  dkt: {batch_answers: 64, dropout: 0.2}\n" in params
    assert "  tally: {batch_answers: 64, patience: 2}\n" in params


def test_every_answer_but_the_first_is_scored_and_git_holds_none(study_directory):
    rows = {row["model"]: row for row in csv.DictReader((study_directory / "reports/results.csv").open())}
    assert [(rows[model]["folds"], rows[model]["answers"]) for model in ("bkt", "tally")] == [("5", "1160")] * 2
    assert run_command("git", "ls-files", "data", cwd=study_directory) == ""


@pytest.mark.parametrize("option", ["--temp", "--queue"])
def test_an_experiment_runs_outside_the_workspace(study_directory, option):
    check_experiment(partial(run_command, cwd=study_directory), "log", option)


def test_a_clone_pulls_the_tables_and_trains_without_the_raw_log(study_directory, tmp_path):
    run_command("dvc", "push", cwd=study_directory)
    run_in_clone = partial(run_command, cwd=tmp_path)
    run_in_clone("git", "clone", "-q", study_directory, ".")
    run_in_clone("dvc", "pull")
    assert read_tables(tmp_path) == read_tables(study_directory)
    remote_contents = [path.read_bytes() for path in (study_directory.parent / "remote").rglob("*") if path.is_file()]
    assert next(study_directory.glob("data/raw/*/*/log.*")).read_bytes() not in remote_contents
    params_file = tmp_path / "params.yaml"
    params_file.write_text(params_file.read_text().replace("dropout: 0.2", "dropout: 0.3"))
    run_in_clone("dvc", "repro", "plan")
    assert run_in_clone("dvc", "repro", "--allow-missing", "train@log-dkt").count("validation AUC") == 1
