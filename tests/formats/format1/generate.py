"""Write this directory's archives from synthetic data. Run it with the Python of an installation of commit 39094de.

The archives show what that release stored, so they must never be regenerated with later code.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import knowtrace
from knowtrace.models import load_model, model_names

OUTPUT_DIRECTORY = Path(__file__).resolve().parent
PARAMS = """\
datasets:
  toy: {source: simulated, simulation: {students: 100, mean_answers: 20, clusters: 2, skills_per_cluster: 3}}
split: {seed: 0}
train: {datasets: [toy], folds: [1], seed: 0, max_epochs: 2, patience: 2}
models:
  dkt: {embedding: 8, hidden: [8], learning_rate: 0.03, batch_answers: 256}
  kqn: {vector_size: 8, hidden: 8, mlp_hidden: 8}
  skill_bias: {}
ablations:
  sizes:
    model: dkt
    dataset: toy
    folds: [1]
    tables:
      grid: {split: valid, grid: {embedding: [4, 8]}}
audits:
  rows:
    model: dkt
    replica: dkt
    dataset: toy
    fold: 1
    steps: [{label: repeated, procedure: {row_per_skill: true}}, {label: merged}]
kqn_analyses:
  toy: {dataset: toy, fold: 1, clusters: 2}
gate: {tolerance: 0.005}
"""
CUSTOM_MODEL = """\
from torch import nn

from knowtrace.models.base import Model


class SkillBias(Model):
    def __init__(self, settings, catalogue):
        super().__init__(settings, catalogue)
        self.logits = nn.Embedding(catalogue.joint_skills, 1)

    def forward(self, batch):
        return self.logits(batch.skill).squeeze(-1)
"""
SIZE_SETTINGS = {
    *("embedding", "hidden", "feed_forward", "vector_size", "mlp_hidden", "skill_embedding", "answer_embedding"),
    *("attention_size", "key_size", "value_size", "head_size"),
}


def write_archive(name, root, relative_paths):
    with tarfile.open(OUTPUT_DIRECTORY / name, "w:xz") as archive:
        for relative_path in sorted(relative_paths):
            archive.add(root / relative_path, relative_path, recursive=False)


def make_study(root):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def run_command(*arguments):
        return subprocess.check_output(arguments, cwd=root, env=environment | {"KNOWTRACE_JOBS": "1"}, text=True)

    run_command("knowtrace", "init", ".")
    (root / "params.yaml").write_text(PARAMS)
    (root / "models/skill_bias.py").write_text(CUSTOM_MODEL)
    run_command("knowtrace", "tune", "dkt", "--dataset", "toy", "--trials", "2")
    run_command("knowtrace", "run")
    run_command("knowtrace", "gate", "--update")
    tracked = run_command("git", "ls-files", "--cached", "--others", "--exclude-standard").splitlines()
    write_archive("study.tar.xz", root, [path for path in tracked if not path.endswith((".png", ".html"))])


def make_log():
    generator, rows = np.random.default_rng(0), []
    for student in range(40):
        ability = 1.5 * generator.normal()
        for question in generator.integers(12, size=30).tolist():
            skills = f"s{question % 4}" + ";s4" * (question % 3 == 0)
            rows.append((f"u{student}", f"q{question}", skills, int(generator.logistic() < ability + question / 4 - 1)))
    return pl.DataFrame(rows, ["student", "question", "skills", "correct"], orient="row")


def make_saved_models(root):
    log = make_log()
    queries, predictions = log.head(60), {}
    queries.write_csv(root / "log.csv")
    for name in sorted(set(model_names()) - {"akt_unfixed", "atkt_released"}):
        defaults = load_model(name).Settings().model_dump()
        settings = {key: [8] if isinstance(defaults[key], list) else 8 for key in SIZE_SETTINGS & set(defaults)}
        settings |= {key: value for key, value in {"heads": 2, "trees": 5, "slots": 4}.items() if key in defaults}
        settings |= {"max_epochs": 2, "learning_rate": 0.02, "mixed_precision": False}
        tracer = knowtrace.fit(log, name, settings)
        for weight in tracer._model.parameters():
            if weight.numel() > 10_000:  # an output layer that no setting shrinks; zeros compress
                weight.data[8:] = 0
        tracer.save(root / name)
        predictions[name] = knowtrace.load(root / name).predict(root / "log.csv")["p_correct"]
    pl.DataFrame(predictions).write_csv(root / "predictions.csv")
    write_archive("models.tar.xz", root, [str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()])


if __name__ == "__main__":
    for make_fixture in (make_study, make_saved_models):
        with tempfile.TemporaryDirectory() as directory:
            make_fixture(Path(directory))
