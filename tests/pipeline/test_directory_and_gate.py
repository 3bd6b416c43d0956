import json

import pytest
from support import run_command

from knowtrace.config.params import GateParams
from knowtrace.core import layout
from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import compute_sha256
from knowtrace.report.metrics_file import CellMetrics
from knowtrace.study import directory
from knowtrace.study.gate import compare_with_baseline


def test_init_rejects_a_directory_with_files_and_an_unknown_preset(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(KnowtraceError, match="not an empty directory"):
        directory.create_study(tmp_path, "demo")
    with pytest.raises(KnowtraceError, match="the presets are ci, demo, own, paper"):
        directory.create_study(tmp_path / "new", "dmeo")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(("ignored", "has_own_repository"), [("", False), ("studies/", True)])
def test_a_study_joins_the_repository_around_it_unless_that_ignores_it(tmp_path, ignored, has_own_repository):
    run_command("git", "init", "-q", cwd=tmp_path)
    (tmp_path / ".gitignore").write_text(ignored)
    directory.create_study(tmp_path / "studies/one", "ci")
    assert (tmp_path / "studies/one/.git").exists() == has_own_repository
    assert "report" in run_command("dvc", "stage", "list", "--name-only", cwd=tmp_path / "studies/one").split()


@pytest.mark.parametrize("edited", [False, True])
def test_an_upgrade_repairs_the_link_and_refreshes_dvc_yaml_unless_it_was_edited(tmp_path, edited):
    directory.create_study(tmp_path, "demo")
    dvc_file, link = tmp_path / "dvc.yaml", tmp_path / directory.LINK
    dvc_file.write_text("# of an older release\n")
    (tmp_path / directory.MARKER).write_text(json.dumps({"format": 1, "dvc_yaml_sha256": compute_sha256(dvc_file)}))
    link.unlink()
    link.symlink_to(tmp_path / "missing")
    if edited:
        dvc_file.write_text("# mine\n")
    directory.refresh_study(tmp_path)
    assert link.resolve() == layout.PACKAGE
    assert dvc_file.read_text() == ("# mine\n" if edited else directory.STAGES.read_text())


def compare_aucs(baseline, aucs, gate, **spread):
    metrics = {
        dataset: {model: CellMetrics.model_construct(auc=auc, log_loss=0.5, **spread) for model, auc in cells.items()}
        for dataset, cells in aucs.items()
    }
    return compare_with_baseline(baseline, metrics, gate)


@pytest.mark.parametrize(
    ("current", "passed"),
    [
        ({"d": {"m": 0.754}}, [True]),
        ({"d": {"m": 0.756}}, [False]),
        ({"d": {"m": 0.744}}, [False]),
        ({"d": {"m": float("nan")}}, [False]),
        ({}, [False]),
        ({"d": {"m": 0.75, "new": 0.7}}, [True, False]),
    ],
)
def test_the_gate_fails_on_a_change_in_either_direction_and_on_an_added_or_removed_cell(current, passed):
    assert [
        verdict.passed for verdict in compare_aucs({"d": {"m": 0.75}}, current, GateParams(tolerance=0.005))
    ] == passed


def test_a_gate_with_nothing_to_compare_fails():
    assert [verdict.passed for verdict in compare_aucs({}, {}, GateParams(tolerance=0.005))] == [False]


def test_a_model_may_have_its_own_tolerance():
    gate = GateParams(tolerance=0.005, per_model={"a": 0.02})
    verdicts = compare_aucs({"d": {"a": 0.75, "b": 0.75}}, {"d": {"a": 0.76, "b": 0.76}}, gate)
    assert [verdict.passed for verdict in verdicts] == [True, False]


def test_the_gate_prints_the_spread_over_seeds():
    aucs = {"d": {"m": 0.75}}
    (verdict,) = compare_aucs(aucs, aucs, GateParams(tolerance=0.005), seeds=3, auc_seed_sd=0.0012)
    assert verdict.message == "m on d: AUC 0.7500 (mean of 3 seeds, sd 0.0012), baseline 0.7500 (+0.0000)"
