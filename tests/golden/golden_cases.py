"""The golden trainings: several updates in float32 on a fixed synthetic dataset.

`python tests/golden/golden_cases.py` stores the predictions of each new case, and of each case whose version was
raised. It never overwrites predictions that were stored under the current versions. If a library upgrade alone changes
a case, by drawing other random numbers, delete its entry and store it again in the commit that updates uv.lock.
"""

import contextlib
import json
import random
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.torch
import torch
from support import SERIAL

from knowtrace.analyses.dkt_kqn import DKTOnKQN, WithSkillVectors
from knowtrace.analyses.protocol_overrides import ProtocolOverrides
from knowtrace.core.files import write_json
from knowtrace.data.columns import DURATION, GAP, HIDDEN_GAP, split_time_gaps
from knowtrace.data.encoded import get_data_paths
from knowtrace.experiments.procedure import PROTOCOL_VERSION, Procedure
from knowtrace.experiments.training_run import TrainingRun
from knowtrace.models import list_built_in_models, load_model

GOLDEN_FILE = Path(__file__).resolve().with_name("predictions.json")
DATASET = "golden"
VECTORS_FILE = "vectors.safetensors"
SKILL_SETS = [["a"], ["a", "b"], ["b"], ["c"], ["c", "d"], ["d"]]
QUESTION_COUNT, STUDENT_COUNT, LAYER_SIZE = 18, 36, 16
SIZE_SETTINGS = {
    *("embedding", "hidden", "feed_forward", "vector_size", "mlp_hidden", "skill_embedding", "answer_embedding"),
    *("attention_size", "key_size", "value_size", "head_size"),
}
SMALL_SETTINGS = {
    "heads": 2,
    "epsilon": 1.0,
    "trees": 0,
    "window": 16,  # shorter than most histories, so that windowing is covered
    "batch_answers": 256,
    "max_epochs": 2,
    "learning_rate": 0.01,
    "mixed_precision": False,
}


class WithTimes(Procedure):
    """Adds time columns to the dataset. The gaps range from a second to 48 days."""

    time_marks: str

    def prepare_data(self, dataset, split):
        rows = np.arange(len(dataset.correct))
        features = split_time_gaps(2 ** (rows * 7 % 23) * (dataset.steps > 0), self.time_marks)
        features[DURATION.name] = (rows * 13 % 100).astype(np.float32)
        catalogue = replace(dataset.catalogue, features=(GAP, HIDDEN_GAP, DURATION))
        return replace(dataset, catalogue=catalogue, features=features), split


# By case name: the model, its setting overrides and the procedure. Variants cover the branches that settings select.
CASES = {name: (load_model(name), {}, Procedure()) for name in list_built_in_models()} | {
    f"{name}-{variant}": (
        load_model(name),
        overrides,
        ProtocolOverrides(**protocol_overrides) if protocol_overrides else Procedure(),
    )
    for name, variant, overrides, protocol_overrides in [
        ("akt_unfixed", "padding", {"sees_padding": True}, {}),
        ("atkt_released", "padding", {"sees_padding": True}, {"batch_windows": 24, "epoch_by": "valid_loss"}),
        ("atkt", "no_attention", {"attention": False, "beta": 0}, {}),
        ("best_lr", "pfa", {"features": "pfa"}, {}),
        ("dkt", "schedule", {"halve_every": 1, "average_epochs": 1.0, "weight_decay": 0.01}, {}),
        ("dkt", "row_per_skill", {}, {"row_per_skill": True, "scoring": "cold"}),
        ("folibikt", "no_decay", {"decay": False}, {}),
        ("gakt", "unnormalised", {"normalise": False}, {}),
        ("gikt", "soft_states", {"recap_selection": "soft", "recap_of": "states", "soft_bound": 0.0}, {}),
        ("gikt", "no_attention", {"attention": False, "neighbour_redraws": 2}, {}),
        ("gikt", "test_selection", {}, {"epoch_by": "test_auc", "scoring": "cold_and_padded"}),
        ("kqn", "gru", {"cell": "gru"}, {}),
        ("ktm", "factorised", {"rank": 3}, {}),
        ("tally", "trees", {"trees": 5}, {}),  # separate, because scikit-learn's releases sample features differently
    ]
}
for case, name in {"das3h": "das3h", **{f"{name}-times": name for name in ("dkt_forget", "lpkt", "tally")}}.items():
    CASES[case] = load_model(name), {}, WithTimes(time_marks="submission")
CASES["dkt_kqn"] = DKTOnKQN, {}, WithSkillVectors(vectors_file=VECTORS_FILE)


def write_inputs():
    """Into the working directory. `random.random` returns the same sequence in every Python version."""
    generator, answers = random.Random(0), []
    for student in range(STUDENT_COUNT):
        ability = generator.random()
        for step in range(12 + student % 4 * 7):
            question = int(generator.random() * QUESTION_COUNT)
            correct = int(generator.random() < 0.6 * ability + 0.4 * question / QUESTION_COUNT)
            skills = SKILL_SETS[question % len(SKILL_SETS)]
            answers.append({"step": step, "question": f"q{question:02}", "skills": skills, "correct": correct})
    splits = ["train"] * (STUDENT_COUNT - 11) + ["valid"] * 8 + ["test"] * 3
    tables = {
        "answers": answers,
        "edges": [
            {"question": f"q{question:02}", "skill": skill}
            for question in range(QUESTION_COUNT)
            for skill in SKILL_SETS[question % len(SKILL_SETS)]
        ],
        "joint_skills": [{"skills": skills} for skills in SKILL_SETS],
        "folds": [{"fold": 1, "split": split} for split in splits],
    }
    for name, path in get_data_paths(DATASET).items():
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.Table.from_pylist(tables[name]), path)
    vectors = torch.tensor([[generator.random() for _ in range(LAYER_SIZE)] for _ in SKILL_SETS])
    safetensors.torch.save_file({"vectors": vectors}, VECTORS_FILE)


def get_versions(case):
    return {"protocol": PROTOCOL_VERSION, "model": getattr(CASES[case][0], "version", 1)}


def make_settings(case):
    model, overrides, _ = CASES[case]
    settings = model.Settings().model_dump()
    for key in SIZE_SETTINGS & set(settings):
        settings[key] = [LAYER_SIZE] * len(settings[key]) if isinstance(settings[key], list) else LAYER_SIZE
    return settings | {key: value for key, value in SMALL_SETTINGS.items() if key in settings} | overrides


def compute_outputs(case, settings):
    """The test probabilities, followed by the validation log loss."""
    model, _, procedure = CASES[case]
    training = TrainingRun(DATASET, 1, model, model.Settings(**settings), procedure, may_leak=True)
    log_loss = training.run(SERIAL).valid.log_loss
    return [*pq.ParquetFile(training.directory / "test.parquet").read()["p_correct"].to_pylist(), log_loss]


def update_golden_file():
    stored = json.loads(GOLDEN_FILE.read_text()) if GOLDEN_FILE.exists() else {}
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        write_inputs()
        for case in CASES:
            if stored.get(case, {}).get("versions") != get_versions(case):
                settings = make_settings(case)
                outputs = [round(value, 6) for value in compute_outputs(case, settings)]
                stored[case] = {"versions": get_versions(case), "settings": settings, "outputs": outputs}
    write_json(GOLDEN_FILE, {case: stored[case] for case in sorted(CASES)})


if __name__ == "__main__":
    update_golden_file()
