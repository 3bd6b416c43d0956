"""What commit 39094de stored must still open. format1/generate.py made the archives with that commit's code."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support import ROOT, SERIAL, run_command

import knowtrace
from knowtrace.config.params import read_params
from knowtrace.core import layout
from knowtrace.core.files import read_json, read_yaml, write_json
from knowtrace.data.encoded import get_data_paths
from knowtrace.experiments.results import Result, Status, read_result
from knowtrace.models import load_model
from knowtrace.plans import make_all_plans
from knowtrace.report.metrics_file import read_metrics
from knowtrace.report.reading import read_results
from knowtrace.stages import clean, folds, graph
from knowtrace.study import tuning
from knowtrace.study.gate import get_aucs, read_baseline
from knowtrace.study.result_import import import_results

ARCHIVES = Path(__file__).with_name("format1")
with tarfile.open(ARCHIVES / "models.tar.xz") as models_archive:
    SAVED_MODELS = [Path(name).parent.name for name in models_archive.getnames() if name.endswith("model.json")]


@pytest.fixture(scope="module")
def models_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    shutil.unpack_archive(ARCHIVES / "models.tar.xz", directory, filter="data")
    return directory


@pytest.fixture
def in_study(tmp_path, monkeypatch):
    """The tracked files alone, as in a fresh clone."""
    shutil.unpack_archive(ARCHIVES / "study.tar.xz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def in_study_with_data(in_study):
    for stage in (clean, folds, graph):
        stage.main("toy")


def find_stages_that_would_train():
    import_results()
    return {stage for stage, plan in make_all_plans(read_params()).items() if plan.find_pending_trainings()}


def read_stored_values():
    """The JSON content of every result file in either format, without the fields that describe its trainings."""
    results = {path: read_json(path) for path in layout.RESULTS.glob("*/*.json")}
    for result in results.values():
        for key in ("format", "analysis_version", "skills_hash", "uses_questions"):
            result.pop(key, None)
        result["rows"] = [
            [record | {"training": record["training"]["settings"]} for record in row.get("folds") or row["records"]]
            for row in result["rows"]
        ]
    return results


@pytest.mark.parametrize("name", SAVED_MODELS)
def test_a_saved_model_predicts_as_it_did(name, models_directory):
    predictions = knowtrace.load(models_directory / name).predict(models_directory / "log.csv")["p_correct"]
    np.testing.assert_allclose(predictions, pl.read_csv(models_directory / "predictions.csv")[name], atol=1e-5)


def test_a_study_runs_without_training_and_keeps_its_scores(in_study, fork_server_environment):
    expected = read_stored_values()
    run_command("git", "init", "-q", cwd=".")
    assert "validation AUC" not in run_command("knowtrace", "run", cwd=".", **fork_server_environment)
    assert Path("dvc.yaml").read_text() == (ROOT / "dvc.yaml").read_text()
    assert {read_json(path)["format"] for path in expected} == {layout.RESULT_FORMAT}
    assert read_stored_values() == expected
    assert get_aucs(read_metrics()) == read_baseline()
    shutil.rmtree(layout.TRAININGS)
    assert find_stages_that_would_train() == set()


def test_result_files_open_without_a_rerun(in_study):
    entries = read_results(read_params()).entries
    assert {"toy": {e.model.id: e.auc for e in entries if e.section == "main"}} == read_baseline()
    assert [(e.row.table, e.row.variant, e.row.grid, e.row.split) for e in entries if e.section == "ablation"] == [
        ("grid", "embedding=4", {"embedding": 4}, "valid"),
        ("grid", "embedding=8", {"embedding": 8}, "valid"),
    ]
    assert next((e.row.variant, e.row.grid) for e in entries if e.section == "analysis") == ("d=8", {})


@pytest.mark.parametrize(
    ("note", "status"),
    [("not run", Status.NOT_RUN), ("not applicable: the source has no question ids", Status.NEEDS_QUESTIONS)],
)
def test_a_note_becomes_a_status(note, status, tmp_path):
    stored_row = {"variant": "softmax/a/b", "split": "test", "note": note, "folds": []}
    write_json(tmp_path / "result.json", {"format": 1, "rows": [stored_row]})
    (row,) = read_result(tmp_path / "result.json", Result)[0].rows
    assert (row.table, row.variant, row.status, row.records) == ("softmax", "a/b", status, [])


def test_every_package_path_in_the_old_dvc_yaml_still_exists(in_study):
    """A study keeps that file if it was edited, or if it runs plain `dvc repro`."""
    pipeline = read_yaml(Path("dvc.yaml"))
    paths = [path for stage in pipeline["stages"].values() for path in stage.get("do", stage)["deps"]]
    paths += [options["template"] for plot in pipeline["plots"] for options in plot.values()]
    package_paths = [path for path in paths if path.startswith("src/")]
    assert package_paths
    assert [path for path in package_paths if not (ROOT / path).exists()] == []


def test_records_match_the_same_tables_from_another_pyarrow_version(in_study_with_data):
    for path in get_data_paths("toy").values():
        head, writer, tail = path.read_bytes().rpartition(b"parquet-cpp-arrow version ")
        path.write_bytes(head + writer + b"99" + tail[2:])
    assert find_stages_that_would_train() == set()


def test_records_do_not_match_other_data(in_study):
    layout.PARAMS.write_text(layout.PARAMS.read_text().replace("split: {seed: 0}", "split: {seed: 1}"))
    for stage in (clean, folds, graph):
        stage.main("toy")
    assert find_stages_that_would_train() == set(make_all_plans(read_params()))


def test_a_record_without_a_model_version_is_version_1(in_study_with_data, monkeypatch):
    monkeypatch.setattr(load_model("kqn"), "version", 2)
    assert find_stages_that_would_train() == {"train@toy-kqn", "analyse_kqn@toy"}


def test_a_custom_model_that_was_edited_after_its_result_is_retrained(in_study_with_data):
    path = Path("models/skill_bias.py")
    path.write_text(path.read_text().replace(".squeeze(-1)", ".squeeze(-1) / 2"))
    assert find_stages_that_would_train() == {"train@toy-skill_bias"}


def test_a_custom_model_whose_stage_had_not_run_on_the_last_plan_is_retrained(in_study_with_data):
    lock = Path("dvc.lock")
    plan_hash = read_yaml(lock)["stages"]["plan"]["outs"][0]["md5"]
    lock.write_text(lock.read_text().replace(plan_hash, "f" * 32 + ".dir"))
    assert find_stages_that_would_train() == {"train@toy-skill_bias"}


def test_a_tuning_file_resumes(in_study_with_data, capsys):
    path = tuning.TUNING_DIRECTORY / "toy-dkt.json"
    expected = read_json(path)["trials"]
    tuning.tune_models(read_params(), ["dkt"], "toy", len(expected) + 1, SERIAL)
    assert capsys.readouterr().out.count("validation AUC") == 1
    assert (read_json(path)["format"], read_json(path)["trials"][:-1]) == (tuning.FORMAT, expected)
