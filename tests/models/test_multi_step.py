import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import CPU, LEAK_FREE_MODELS, build_model, perturb_weights

from knowtrace.core import layout
from knowtrace.core.files import read_json
from knowtrace.data.encoded import Dataset, Split
from knowtrace.evaluation.evaluator import predict_students
from knowtrace.evaluation.multi_step import predict_multi_step
from knowtrace.experiments.short_training import simulate_histories
from knowtrace.stages import plan, train
from knowtrace.training.batches import BatchLoader

DATASET = simulate_histories(np.array([4, 10, 1, 3, 25]))  # with times and durations
SPLIT = Split(np.array([0]), np.array([0]), np.array([1, 2, 3, 4]))
HIDDEN_ROWS = [*range(7, 14), 16, 17, *range(25, 43)]  # after 3 of 10, 1 of 3 and 7 of 25 answers
FIRST_HIDDEN_ROWS = [7, 16, 25]
PARAMS = """
datasets: {simulated: {source: simulated}}
split: {seed: 0}
train: {datasets: [simulated], folds: [1], seed: 0, max_epochs: 1, patience: 1}
models: {bkt: {}}
ablations: {}
audits: {}
kqn_analyses: {}
gate: {tolerance: 0.005}
"""


@pytest.mark.parametrize("name", LEAK_FREE_MODELS)
def test_no_hidden_answer_or_time_changes_a_prediction_and_the_first_is_the_next_step_prediction(name):
    model = perturb_weights(build_model(name, DATASET.catalogue, window=6))
    model.prepare(DATASET)
    expected = predict_multi_step(model, DATASET, SPLIT, 0.3, CPU)
    assert expected.rows.tolist() == HIDDEN_ROWS
    next_step = predict_students(model, BatchLoader(DATASET, CPU), SPLIT.test)
    first_logits = (x.logits[np.isin(x.rows, FIRST_HIDDEN_ROWS)] for x in (expected, next_step))
    np.testing.assert_allclose(*first_logits, atol=1e-3)

    columns = {name: values.copy() for name, values in DATASET.columns.items()}
    columns["correct"][HIDDEN_ROWS] ^= 1
    columns["hidden_gap"][HIDDEN_ROWS] += 900
    columns["duration"][HIDDEN_ROWS] += 900
    columns["gap"][np.setdiff1d(HIDDEN_ROWS, FIRST_HIDDEN_ROWS)] += 90_000
    flipped = predict_multi_step(
        model, Dataset.from_columns(DATASET.catalogue, DATASET.starts, columns), SPLIT, 0.3, CPU
    )
    assert flipped.logits.tolist() == expected.logits.tolist()
    assert flipped.correct.tolist() == (1 - expected.correct).tolist()


def test_a_split_by_time_observes_the_earlier_periods_and_a_fraction_of_the_test_period():
    split = replace(SPLIT, test=np.array([4]), row_parts=np.repeat([0, 1, 2, 3], [25, 5, 10, 3]))
    predictions = predict_multi_step(build_model("dkt", DATASET.catalogue), DATASET, split, 0.2, CPU)
    assert predictions.rows.tolist() == list(range(32, 40))


def test_a_fraction_is_scored_from_stored_weights_and_never_retrains(in_simulated_study, capsys):
    def run_stages(fractions):
        Path("params.yaml").write_text(f"{PARAMS}evaluation: {{multi_step: {fractions}}}")
        plan.main()
        train.main("simulated", "bkt")
        return read_json(layout.get_result_path("train", "simulated-bkt"))["rows"][0]["records"][0]["test"]

    assert "multi_step" not in run_stages([])
    scores = run_stages([0.5, 0.2])
    assert scores["answers"] > scores["multi_step"]["0.2"]["answers"] > scores["multi_step"]["0.5"]["answers"]
    assert 0.5 < scores["multi_step"]["0.2"]["auc"] < scores["auc"]
    shutil.rmtree(layout.TRAININGS)
    assert run_stages([0.2, 0.8])["multi_step"] == {"0.2": scores["multi_step"]["0.2"]}
    assert capsys.readouterr().out.count("validation AUC") == 1
