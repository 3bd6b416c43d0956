"""DVC checks that run in more than one kind of study. `run_command` runs a program in the study's directory."""

import json


def commit_all(run_command):
    run_command("git", "config", "user.name", "test")  # DVC commits experiments under this identity too
    run_command("git", "config", "user.email", "test@example.invalid")
    run_command("git", "add", "-A")
    run_command("git", "commit", "-qm", "Run the study")


def read_tables(study_directory):
    tables = {
        path.relative_to(study_directory): path.read_bytes() for path in study_directory.glob("data/*/*/*.parquet")
    }
    assert {path.parts[1] for path in tables} == {"clean", "folds", "graph"}
    return tables


def check_experiment(run_command, dataset, option):
    """The documented override trains in another workspace, and its commit holds the result but no student data."""
    name = option.lstrip("-")
    run_command("dvc", "exp", "run", option, "--name", name, "-S", "models.dkt.dropout=0.4", f"train@{dataset}-dkt")
    if option == "--queue":
        run_command("dvc", "exp", "run", "--run-all")
    commit = run_command("git", "for-each-ref", "--format=%(objectname)", f"refs/exps/*/*/{name}").strip()
    assert commit
    result = json.loads(run_command("git", "show", f"{commit}:runs/results/train/{dataset}-dkt.json"))
    assert {record["training"]["settings"]["dropout"] for record in result["rows"][0]["records"]} == {0.4}
    assert run_command("git", "ls-tree", commit, "data", "runs/trainings") == ""
    assert run_command("git", "status", "--porcelain") == ""
