"""A study, end to end through real DVC, run from the built wheel in another directory."""

import contextlib
import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import psutil
import pytest
from dvc_support import check_experiment, commit_all, read_tables
from support import ROOT, run_command, wait_until

pytestmark = pytest.mark.xdist_group("study")

PARAMS = """
datasets:
  toy: {source: simulated, simulation: {students: 200, mean_answers: 30, clusters: 2, skills_per_cluster: 3}}
split: {seed: 0}
train: {datasets: [toy], folds: [1, 2], seed: 0, max_epochs: 3, patience: 3}
models:
  dkt: {embedding: 8, hidden: [8], dropout: 0.2, learning_rate: 0.03, batch_answers: 256}
  kqn: {vector_size: 8, hidden: 8, mlp_hidden: 8}
  bkt: {datasets: []}
ablations:
  sizes:
    model: kqn
    dataset: toy
    folds: [1]
    tables:
      sizes: {curves: true, variants: {"<b>|$\\\\frac$": {hidden: 4}, same: {hidden: 8}}}
      grid: {split: valid, grid: {hidden: [4, 8], mlp_hidden: [8]}}
audits:
  rows:
    model: kqn
    replica: kqn
    dataset: toy
    fold: 1
    steps: [{label: repeated, procedure: {row_per_skill: true}}, {label: later, run: false}, {label: merged}]
kqn_analyses:
  toy: {dataset: toy, fold: 1, clusters: 2}
gate: {tolerance: 0.005}
"""
CELLS_ONLY = (
    PARAMS[: PARAMS.index("ablations:")] + "ablations: {}\naudits: {}\nkqn_analyses: {}\ngate: {tolerance: 0.005}\n"
)


class Study:
    """A study and its own copy of the package, so that a test can edit either."""

    def __init__(self, root, fork_server_environment):
        self.root, self.directory, self.package = root, root / "my study", root / "site/knowtrace"
        python_path = os.pathsep.join([str(self.package.parent), fork_server_environment["PYTHONPATH"]])
        self.environment = fork_server_environment | {"PYTHONPATH": python_path}

    def __call__(self, *words, status=0):
        return run_command(*words, cwd=self.directory, status=status, **self.environment)

    def replace_in_file(self, path, old, new):
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def find_stale_stages(self):
        return set(json.loads(self("dvc", "status", "--json")))

    def read_results(self):
        return list(csv.DictReader((self.directory / "reports/results.csv").read_text().splitlines()))


@pytest.fixture(scope="module")
def finished_study(tmp_path_factory, fork_server_environment):
    study = Study(tmp_path_factory.mktemp("finished"), fork_server_environment)
    run_command("python", "-m", "build", "--no-isolation", "--outdir", study.root, cwd=ROOT)
    zipfile.ZipFile(next(study.root.glob("*.whl"))).extractall(study.package.parent)
    study.directory.mkdir()
    study("knowtrace", "init", ".")
    (study.directory / "params.yaml").write_text(PARAMS)
    study.output = study("knowtrace", "run")
    study("knowtrace", "gate", "--update")
    commit_all(study)
    return study


@pytest.fixture
def study(finished_study, tmp_path, fork_server_environment):
    """A copy, whose link still points at the first copy's package until the stage `link` repairs it."""
    shutil.copytree(finished_study.root, tmp_path, symlinks=True, dirs_exist_ok=True)
    copy = Study(tmp_path, fork_server_environment)
    copy("python", "-m", "knowtrace.stages.link")
    assert (copy.directory / "src/knowtrace").resolve() == copy.package
    return copy


def test_the_run_ends_with_its_table_and_leaves_nothing_stale(finished_study):
    last_lines = finished_study.output.splitlines()[-9:]
    assert [line.split()[1] for line in last_lines[2:5]] == ["DKT", "KQN", "BKT"]
    assert last_lines[-1] == f"The report is {finished_study.directory / 'reports/results.md'}"
    assert finished_study.find_stale_stages() == set()


def test_results_csv(finished_study):
    rows = {(row["model"], row["variant"]): row for row in finished_study.read_results()}
    columns = "table dataset model variant split folds answers auc auc_sd auc_low auc_high log_loss ece published"
    dkt, kqn = rows["dkt", ""], rows["kqn", ""]
    assert list(dkt) == [*columns.split(), "seeds", "auc_seed_sd", "status", "no_time", "dataset_changes"]
    assert (dkt["table"], dkt["folds"], dkt["answers"]) == ("main", "2", kqn["answers"])
    assert 0.55 < float(dkt["auc_low"]) < float(dkt["auc"]) < float(dkt["auc_high"]) < 0.8
    assert (rows["bkt", ""]["folds"], rows["bkt", ""]["auc"]) == ("0", "")
    assert rows["kqn", "sizes/same"]["auc"] == rows["kqn", "rows/merged"]["auc"] != rows["kqn", "rows/repeated"]["auc"]
    assert rows["kqn", "grid/hidden=4 mlp_hidden=8"]["split"] == "valid"


def test_the_report_labels_its_cells_and_keeps_text_as_text(finished_study):
    report = (finished_study.directory / "reports/results.md").read_text()
    for expected in (
        "not run",
        "Simulated students",
        "† Stopped by the epoch limit",
        r"\<b\>\|\$\\frac\$",
        "Rand index",
    ):
        assert expected in report
    figures = sorted(path.name for path in (finished_study.directory / "reports/figures").iterdir())
    kqn_figures = [f"kqn-{name}.png" for name in ("grid-toy", "sizes-loss", "toy-dendrogram", "toy-student")]
    assert figures == ["calibration.png", "intervals.png", *kqn_figures, "time.png"]
    assert (finished_study.directory / "reports/results.html").read_text().count("<img") == len(figures)


def test_git_holds_no_data_weights_or_path_of_this_machine(finished_study):
    tracked = finished_study("git", "ls-files").splitlines()
    assert "runs/results/train/toy-dkt.json" in tracked
    assert not [name for name in tracked if name.startswith(("data/", "runs/trainings", "src/"))]
    finished_study("git", "grep", "-F", str(finished_study.root), status=1)


def test_plain_dvc_in_a_fresh_clone_plots_and_retrains_nothing(study):
    study("git", "clone", "-q", ".", "../clone")
    study.directory = study.root / "clone"
    assert '"model": "dkt"' in study("dvc", "plots", "show", "--json").replace('":"', '": "')
    output = study("dvc", "repro")
    assert "Running stage 'clean@toy'" in output
    assert study("git", "status", "--porcelain") == ""
    study.replace_in_file(study.directory / "params.yaml", "same: {hidden: 8}", "same: {hidden: 8}, again: {}")
    assert "Running stage 'ablate@sizes'" in study("dvc", "repro", "ablate@sizes")
    assert not list((study.directory / "runs/trainings").rglob("*.safetensors"))


def test_experiments_and_remotes_work_where_the_package_is_tracked_as_in_the_repository_root(study):
    (study.directory / "src/knowtrace").unlink()
    (study.directory / ".knowtrace.json").unlink()
    shutil.copytree(study.package, study.directory / "src/knowtrace")
    shutil.copyfile(ROOT / ".gitignore", study.directory / ".gitignore")
    commit_all(study)
    check_experiment(study, "toy", "--temp")
    study("dvc", "remote", "add", "--default", "local", "../remote")
    study("dvc", "push")
    expected = read_tables(study.directory)
    for directory in ("data", ".dvc/cache"):
        shutil.rmtree(study.directory / directory)
    study("dvc", "pull")
    assert read_tables(study.directory) == expected


def test_comments_in_every_source_file_make_no_training_stage_stale(study):
    for file in study.package.rglob("*.py"):
        file.write_text(file.read_text() + "# A comment.\n")
    study("dvc", "repro", "plan")
    assert study.find_stale_stages() == {"download@toy", "clean@toy", "folds@toy", "graph@toy", "report"}


def test_editing_one_models_settings_reruns_only_its_cells(study):
    study.replace_in_file(study.directory / "params.yaml", "bkt: {datasets: []}", "bkt: {one_fold_on: [toy]}")
    stages = [line.split("'")[1] for line in study("dvc", "repro").splitlines() if line.startswith("Running stage")]
    assert stages == ["plan", "train@toy-bkt", "report"]
    assert [row["folds"] for row in study.read_results() if row["table"] == "main"] == ["2", "2", "1"]
    assert "toy.bkt.auc" in study("dvc", "metrics", "diff")


def test_a_model_in_the_studys_directory_is_checked_trained_alone_and_compared(study):
    example = (ROOT / "docs/own-model.md").read_text().split("```python")[1].split("```")[0]
    (study.directory / "models/my_gru.py").write_text(example)
    study.replace_in_file(study.directory / "params.yaml", "models:\n", "models:\n  my_gru: {}\n")
    output = study("knowtrace", "run")
    assert output.count("validation AUC") == output.count("my_gru on toy") == 2
    rows = csv.DictReader((study.directory / "reports/statistics.csv").read_text().splitlines())
    best, *others = (row for row in rows if row["table"] == "main")
    assert "my_gru" in [row["model"] for row in (best, *others)]
    assert [float(row["difference_low"]) < float(row["difference"]) < 0 for row in others] == [True, True]
    study.replace_in_file(study.directory / "models/my_gru.py", "previous(states)", "states")
    assert "my_gru leaks" in study("dvc", "repro", status=255)


def test_a_misspelt_param_stops_plain_dvc_before_any_training(study):
    study.replace_in_file(study.directory / "params.yaml", "embedding: 8", "embedding: 9")
    study.replace_in_file(study.directory / "params.yaml", "datasets: []", "datasets: [], caps: 0.3")
    output = study("dvc", "repro", status=255)
    assert "models.bkt.caps: unknown key; did you mean cap?" in output
    assert "validation AUC" not in output


def test_a_killed_stage_resumes_to_the_same_result(study):
    study.replace_in_file(study.directory / "params.yaml", "embedding: 8", "max_epochs: 25, patience: 25, embedding: 8")
    stage, trainings = ["-m", "knowtrace.stages.train", "toy", "dkt"], study.directory / "runs/trainings"
    environment = os.environ | {"PYTHONPATH": str(study.package.parent)}
    with subprocess.Popen([sys.executable, *stage], cwd=study.directory, env=environment) as process:
        wait_until(lambda: any(trainings.rglob("checkpoint.pt")) or process.poll() is not None, 600)
        process.send_signal(signal.SIGKILL)

    def read_records():
        result = json.loads((study.directory / "runs/results/train/toy-dkt.json").read_text())
        return [fold | {"seconds": 0} for fold in result["rows"][0]["records"]]

    assert "resuming after epoch" in study("python", *stage)
    resumed = read_records()
    shutil.rmtree(trainings)
    assert "resuming" not in study("python", *stage)
    assert read_records() == resumed


@contextlib.contextmanager
def start_run(study):
    """`knowtrace run --jobs 2` as the leader of a process group, on three folds that would train for minutes."""
    params = CELLS_ONLY.replace("folds: [1, 2]", "folds: [1, 2, 3]").replace("  kqn: {", "  # kqn: {")
    long_schedule = "learning_rate: 1.0e-6, max_epochs: 9999, patience: 9999"
    (study.directory / "params.yaml").write_text(params.replace("learning_rate: 0.03", long_schedule))
    with psutil.Popen(
        [Path(sys.executable).with_name("knowtrace"), "run", "--jobs", "2"],
        cwd=study.directory,
        env=os.environ | {"PYTHONPATH": str(study.package.parent)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_ctrl_c_stops_the_workers_and_starts_no_queued_fold(study):
    dkt_directory = study.directory / "runs/trainings/toy/dkt"
    shutil.rmtree(dkt_directory)
    with start_run(study) as process:
        wait_until(lambda: len(list(dkt_directory.glob("*/checkpoint.pt"))) == 2, 120)
        processes = [process, *process.children(recursive=True)]
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        wait_until(lambda: not any(map(is_alive, processes)), 10)
        error_output = process.stderr.read()
        assert process.wait() == 128 + signal.SIGINT
    assert "Stopped by SIGINT" in error_output
    assert "Traceback" not in error_output
    assert len(list(dkt_directory.iterdir())) == 2


def test_sigterm_stops_dvc_and_its_stage(study):
    def find_stage_processes():
        with contextlib.suppress(psutil.Error):
            return [child for child in process.children(recursive=True) if "knowtrace.stages.plan" in child.cmdline()]

    with start_run(study) as process:
        wait_until(find_stage_processes, 120)[0].suspend()  # so that the stage cannot end by itself
        processes = [process, *process.children(recursive=True)]
        process.terminate()
        wait_until(lambda: not any(map(is_alive, processes)), 10)
        assert process.wait() == 128 + signal.SIGTERM
    assert "out of date" in study("knowtrace", "gate", status=1)  # DVC is usable again


@pytest.fixture
def gated_study(study):
    (study.directory / "params.yaml").write_text(CELLS_ONLY)
    return study


def replace_dkt_logits(study, expression):
    """Make the package's DKT return `expression`, in which `forward` is the original method."""
    with (study.package / "models/dkt.py").open("a") as source:
        source.write(f"DKT.version, forward = 99, DKT.forward\nDKT.forward = lambda self, batch: {expression}\n")


def test_the_gate_fails_for_a_broken_model(gated_study):
    replace_dkt_logits(gated_study, "forward(self, batch._replace(correct=0 * batch.correct))")
    gated_study("dvc", "repro")
    output = gated_study("knowtrace", "gate", status=1)
    assert "FAIL dkt on toy" in output
    assert "ok   kqn on toy" in output


def test_the_gate_fails_for_a_leaky_model(gated_study):
    replace_dkt_logits(gated_study, "forward(self, batch) + batch.correct")
    assert "dkt leaks, so it can enter only the audit table" in gated_study("dvc", "repro", status=255)
    assert "out of date" in gated_study("knowtrace", "gate", status=1)
    # A leak that got past the check would still move the metrics.
    gated_study.replace_in_file(gated_study.package / "experiments/procedure.py", "if not may_leak:", "if False:")
    gated_study("dvc", "repro")
    assert "look for a leak" in gated_study("knowtrace", "gate", status=1)
