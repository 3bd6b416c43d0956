"""Whole trainings on a GPU. This directory needs neither dvc, polars nor pandera."""

import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from support import (
    CATALOGUE,
    CPU,
    LEAK_FREE_MODELS,
    add_required_times,
    build_model,
    configure_small_model,
    make_split,
    perturb_weights,
    train_and_predict,
)

from knowtrace.config.runtime import RuntimeOptions
from knowtrace.core import layout
from knowtrace.data.encoded import Dataset, get_data_paths
from knowtrace.evaluation import metrics
from knowtrace.evaluation.evaluator import predict_students
from knowtrace.evaluation.queries import compute_logits
from knowtrace.experiments.streams import run_on_streams
from knowtrace.experiments.training_run import TrainingRun
from knowtrace.experiments.workers import run_trainings
from knowtrace.kernels.bridge import use_cuda_kernels
from knowtrace.training import trainer
from knowtrace.training.batches import BatchLoader, group_by_length, make_windows
from knowtrace.training.devices import use_deterministic_mode
from knowtrace.training.graphs import GraphedTrainStep

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

CUDA = torch.device("cuda", 0)
RUNTIME = RuntimeOptions(device="cuda:0", cuda_graphs=True, cuda_kernels=True)
VARIANTS = [
    ("atkt", {"attention": False}),
    ("kqn", {"cell": "gru"}),
    ("gikt", {"neighbour_redraws": 3, "recap_of": "states"}),
    ("gikt", {"recap_selection": "soft"}),
]
every_variant = pytest.mark.parametrize(
    ("name", "settings"), [(name, {}) for name in LEAK_FREE_MODELS] + VARIANTS, ids=str
)


def simulate_students(count=240):
    """Answers that follow from each student's ability and each question's difficulty."""
    random = np.random.default_rng(0)
    lengths = np.minimum(2 + random.geometric(1 / 40, count), 300)
    question = random.integers(CATALOGUE.questions, size=lengths.sum())
    logits = 1.5 * random.normal(size=count).repeat(lengths) + random.normal(size=CATALOGUE.questions)[question]
    correct = (random.logistic(size=len(logits)) < logits).astype(np.int64)
    return Dataset(
        catalogue=CATALOGUE,
        starts=np.append(0, lengths.cumsum()),
        question=question,
        joint_skill=question % CATALOGUE.joint_skills,
        correct=correct,
    )


DATASET, SPLIT = simulate_students(), make_split(240)


@pytest.fixture(autouse=True)
def _use_cuda_kernels():
    with use_cuda_kernels(True):
        yield


@pytest.mark.parametrize("accelerated", [False, True])
@every_variant
def test_learns_and_predicts_as_on_the_cpu(name, settings, accelerated, tmp_path):
    """Each training ends with the leak check."""
    dataset = add_required_times(name, DATASET)
    model = build_model(name, max_epochs=6, mixed_precision=True, **settings)
    with use_cuda_kernels(accelerated):
        _, on_cuda = train_and_predict(model, dataset, SPLIT, tmp_path / "cuda", device=CUDA, cuda_graphs=accelerated)
    same_weights_on_cpu = predict_students(model.cpu(), BatchLoader(dataset, CPU), SPLIT.test)
    np.testing.assert_allclose(on_cuda.logits, same_weights_on_cpu.logits, atol=1e-3)
    _, on_cpu = train_and_predict(build_model(name, max_epochs=6, **settings), dataset, SPLIT, tmp_path / "cpu")
    assert metrics.compute_auc(on_cuda) == pytest.approx(metrics.compute_auc(on_cpu), abs=0.02)
    assert metrics.compute_auc(on_cuda) > 0.65


@every_variant
def test_a_rerun_and_a_resumed_run_are_identical(name, settings, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "GPU_CHECKPOINT_SECONDS", 0)
    dataset = add_required_times(name, DATASET)

    def train_until(epoch_count, directory):
        model = build_model(
            name, max_epochs=epoch_count, halve_every=2, average_epochs=1.0, mixed_precision=True, **settings
        )
        history, predictions = train_and_predict(
            model, dataset, SPLIT, tmp_path / directory, device=CUDA, cuda_graphs=True
        )
        return [replace(epoch, seconds=0) for epoch in history.epochs], predictions.logits.tolist()

    expected = train_until(4, "first")
    assert train_until(4, "second") == expected
    if len(expected[0]) > 1:  # a model that `prepare` fits has one epoch
        train_until(2, "resumed")
        assert train_until(4, "resumed") == expected


@pytest.mark.parametrize("name", ["dkt_plus", "atkt", "akt", "dkvmn", "tally"])
def test_graphs_update_the_weights_as_eager_steps_do(name, tmp_path):
    rates = {key: 0.0 for key in configure_small_model(name)[0].Settings.model_fields if key.endswith("dropout")}
    rates |= {"rare_question_answers": 0} if name == "tally" else {}
    logits = []
    for graphs in (False, True):
        model = build_model(name, max_epochs=3, halve_every=1, learning_rate=1e-3, **rates)
        logits.append(
            train_and_predict(model, DATASET, SPLIT, tmp_path / str(graphs), device=CUDA, cuda_graphs=graphs)[1].logits
        )
    np.testing.assert_allclose(*logits, atol=5e-3)


@pytest.mark.parametrize("name", LEAK_FREE_MODELS)
def test_an_epoch_is_replays_alone_and_never_makes_the_host_wait(name):
    dataset = add_required_times(name, DATASET)
    model, loader = build_model(name, mixed_precision=True).to(CUDA), BatchLoader(dataset, CUDA)
    model.prepare(dataset)
    windows = make_windows(dataset, SPLIT.train, model.settings.window, overlap=1)
    groups, train_step = group_by_length(windows, 512), GraphedTrainStep(model.train())
    with use_deterministic_mode(CUDA):
        list(train_step.run_epoch(loader, windows, groups))
        model.losses_at = None  # a second epoch runs none of the model's Python
        steps = train_step.run_epoch(loader, windows, groups)
        next(steps)  # after the epoch's windows are copied to the device
        torch.cuda.set_sync_debug_mode("error")
        try:
            assert len(list(steps)) == len(groups) - 1
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert len(train_step.steps) <= 4
    train_step.close()


@pytest.mark.parametrize("name", ["bkt", "dkt", "akt", "tally"])
def test_a_logs_answers_and_queries_are_scored_as_on_the_cpu(name):
    log, model = DATASET.select_students(np.arange(6)), perturb_weights(build_model(name, window=16))
    log = replace(log, correct=np.where(np.arange(len(log.correct)) % 7 == 3, -1, log.correct))
    expected = compute_logits(model, log, CPU)
    np.testing.assert_allclose(compute_logits(model.to(CUDA), log, CUDA), expected, atol=1e-3)


def test_each_replay_draws_new_dropout_masks():
    model, loader = build_model("akt", dropout=0.3).to(CUDA), BatchLoader(DATASET, CUDA)
    windows, train_step = make_windows(DATASET, SPLIT.train, 200, overlap=1), GraphedTrainStep(model.train())
    train_step.set_learning_rate(0)
    totals = [total.item() for total in train_step.run_epoch(loader, windows, group_by_length(windows, 512)[:1] * 5)]
    assert np.diff(np.sort(np.diff(totals))).min() > 1e-6
    train_step.close()


@pytest.fixture
def in_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skill_sets = [[f"s{skill}" for skill in row if skill < CATALOGUE.skills] for row in CATALOGUE.members]
    splits = np.repeat(["train", "valid", "test"], [len(SPLIT.train), len(SPLIT.valid), len(SPLIT.test)])
    tables = {
        "answers": {
            "step": DATASET.steps,
            "question": [f"q{question:02}" for question in DATASET.question],
            "skills": [skill_sets[joint_skill] for joint_skill in DATASET.joint_skill],
            "correct": DATASET.correct,
        },
        "edges": {
            "question": [f"q{question:02}" for question in CATALOGUE.edges[:, 0]],
            "skill": [f"s{skill}" for skill in CATALOGUE.edges[:, 1]],
        },
        "joint_skills": {"skills": skill_sets},
        "folds": {"fold": np.repeat([1, 2], len(splits)), "split": [*splits, *splits[::-1]]},
    }
    for table, path in get_data_paths("toy").items():
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(tables[table]), path)


def take_outcomes(trainings):
    """Their records and weights, which are then deleted."""
    assert all(training.finished for training in trainings)
    outcomes = [
        (t.read_record().to_json() | {"seconds": 0}, (t.directory / "weights.safetensors").read_bytes())
        for t in trainings
    ]
    shutil.rmtree(layout.TRAININGS)
    return outcomes


def test_trainings_that_share_a_card_have_the_results_of_solo_runs(in_study):
    trainings = [
        TrainingRun("toy", fold, *configure_small_model(name, max_epochs=3, mixed_precision=True, seed=fold))
        for name in ("dkt", "atkt", "sakt", "akt", "dkvmn", "gikt", "tally", "bkt_plus")
        for fold in (1, 2)
    ]
    run_trainings(trainings, RUNTIME)
    expected = take_outcomes(trainings)
    assert {record["device"] for record, _ in expected} == {torch.cuda.get_device_name(CUDA)}
    run_on_streams(trainings, replace(RUNTIME, jobs=6))
    assert take_outcomes(trainings) == expected
    run_trainings(trainings, replace(RUNTIME, jobs=16))
    assert take_outcomes(trainings) == expected
