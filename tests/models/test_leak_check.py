"""The check must find each kind of leak and name it, pass what only resembles one, and change nothing."""

import random
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from leak_zoo import (
    ANSWER,
    CAUSAL_MODELS,
    LEAKY_MODELS,
    AfterUpdates,
    BatchNormOfQuestionTable,
    BatchNormOverTime,
    GatedBidirectional,
    get_steps,
    leak_answer_where,
)
from support import CPU, LEAKY_REPLICAS, SERIAL, configure_small_model
from typer.testing import CliRunner

from knowtrace.cli import app
from knowtrace.core import layout
from knowtrace.data.encoded import Split, load_dataset
from knowtrace.evaluation.leak_check import LeakError, find_leaks
from knowtrace.experiments import short_training
from knowtrace.experiments.procedure import Procedure
from knowtrace.experiments.short_training import check_model, simulate_histories
from knowtrace.experiments.training_run import TrainingRun
from knowtrace.models.base import Model, Schedule
from knowtrace.study import dvc_process
from knowtrace.training.batches import BatchLoader

# The longest history is a test student's, so the check has to extend a validation history to its length.
LOADER = BatchLoader(simulate_histories(np.array([*[40] * 210, 160])), CPU)
SPLIT = Split(np.arange(200), np.arange(200, 210), np.array([210]))
SETTINGS = Schedule(window=16, max_epochs=2, batch_answers=1024, learning_rate=0.01, mixed_precision=False)

MODEL_FILE = """
import torch
from knowtrace.models.base import Model
from knowtrace.models.layers.sequence import previous

class Mine(Model):
    def __init__(self, settings, catalogue):
        super().__init__(settings, catalogue)
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def forward(self, batch):
        steps = torch.arange(batch.real.shape[1])
        return self.weight * previous(batch.correct) + {}
"""


def train_model(model_class, directory, settings=SETTINGS, may_leak=False):
    torch.manual_seed(0)
    model = model_class(settings, LOADER.dataset.catalogue)
    Procedure().train(model, LOADER, SPLIT, directory / "checkpoint.pt", "a test", may_leak=may_leak)
    return model


def run_check(*arguments):
    return CliRunner().invoke(app, ["check", *map(str, arguments)])


def check_source(directory, source):
    (directory / "mine.py").write_text(source)
    return run_check(directory / "mine.py")


@pytest.fixture
def shorter_training(monkeypatch):
    monkeypatch.setattr(short_training, "check_model", partial(check_model, update_count=8, exhaustive_steps=16))


@pytest.mark.parametrize("name", LEAKY_MODELS)
def test_a_training_ends_with_an_error_that_names_the_leak(name, tmp_path):
    model_class, mode, perturbation = LEAKY_MODELS[name]
    with pytest.raises(LeakError, match="leaks, so it can enter only the audit table") as error:
        train_model(model_class, tmp_path)
    assert f"{mode:<10} {perturbation}" in str(error.value)
    if mode == "training":
        assert "evaluation" not in str(error.value)


@pytest.mark.parametrize("name", LEAKY_MODELS)
def test_the_short_training_finds_the_leak(name):
    model_class, mode, perturbation = LEAKY_MODELS[name]
    leaks = check_model(model_class, SETTINGS, update_count=12, exhaustive_steps=40)
    assert (mode, perturbation) in {(leak.mode, leak.perturbation) for leak in leaks}


@pytest.mark.parametrize("name", CAUSAL_MODELS)
def test_a_causal_model_passes(name, tmp_path):
    model = train_model(CAUSAL_MODELS[name], tmp_path)
    assert find_leaks(model, LOADER, SPLIT, answer_budget=4096, exhaustive_steps=48) == []


@pytest.mark.parametrize(("window", "length"), [(2, 9), (3, 9), (16, 2)])
def test_checks_the_shortest_windows_and_histories(window, length):
    loader, settings = BatchLoader(simulate_histories(np.full(211, length)), CPU), Schedule(window=window)
    causal, leaky = (
        model_class(settings, loader.dataset.catalogue)
        for model_class in (CAUSAL_MODELS["plain"], LEAKY_MODELS["own answer"][0])
    )
    assert find_leaks(causal, loader, SPLIT, answer_budget=0) == []
    assert {leak.mode for leak in find_leaks(leaky, loader, SPLIT, answer_budget=0)} == {"evaluation", "training"}


def test_finds_a_gate_that_training_opens(tmp_path):
    closed = GatedBidirectional(SETTINGS, LOADER.dataset.catalogue)
    assert find_leaks(closed, LOADER, SPLIT, answer_budget=1024) == []
    with pytest.raises(LeakError, match=ANSWER):
        train_model(GatedBidirectional, tmp_path, SETTINGS.model_copy(update={"learning_rate": 0.2}))


def test_the_short_training_keeps_its_last_epoch():
    class Worsening(AfterUpdates):
        threshold = 90

        def compute_term(self, batch):
            return -super().compute_term(batch) / 2

    leaks = check_model(Worsening, SETTINGS, update_count=100, exhaustive_steps=16)
    assert {leak.mode for leak in leaks} == {"evaluation", "training"}


@pytest.mark.parametrize("step", range(1, 24))
def test_every_step_is_probed_in_both_modes(step):
    """The leak is too faint for the screening to suspect its step."""
    model_class = leak_answer_where(lambda batch: get_steps(batch) == step, carries_state=True, size=1e-3)
    model = model_class(SETTINGS.model_copy(update={"window": 24}), LOADER.dataset.catalogue)
    leaks = find_leaks(model, LOADER, SPLIT, answer_budget=0, exhaustive_steps=24)
    assert {(leak.mode, leak.step) for leak in leaks} == {("evaluation", step + 1), ("training", step + 1)}


@pytest.mark.parametrize("model_class", [BatchNormOfQuestionTable, BatchNormOverTime])
@pytest.mark.parametrize("training", [False, True])
def test_changes_neither_the_model_nor_the_random_state(model_class, training, tmp_path):
    model = train_model(model_class, tmp_path, may_leak=True).train(training)

    def get_state():
        generators = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()
        tensors = {name: tensor.tolist() for name, tensor in model.state_dict().items()}
        return generators, tensors, [module.training for module in model.modules()], vars(model).get("call_count")

    expected = get_state()
    find_leaks(model, LOADER, SPLIT, answer_budget=1024)
    assert get_state() == expected


def test_only_the_audit_gets_a_record_of_a_leaky_training(in_simulated_study):
    model_class, settings = configure_small_model("atkt_released", max_epochs=1)
    training = TrainingRun("simulated", 1, model_class, settings)
    with pytest.raises(LeakError, match="atkt_released leaks"):
        training.run(SERIAL)
    assert not training.finished
    assert TrainingRun("simulated", 1, model_class, settings, may_leak=True).run(SERIAL)


@pytest.mark.parametrize("name", LEAKY_REPLICAS)
@pytest.mark.parametrize("sees_padding", [False, True])
def test_the_replicas_leak_later_answers_and_skills(name, sees_padding):
    leaks = check_model(
        *configure_small_model(name, sees_padding=sees_padding, window=12), update_count=8, exhaustive_steps=24
    )
    assert {"later answers", "later questions and skills"} <= {leak.perturbation for leak in leaks}


def test_the_command_says_which_step_moved_and_by_how_much(tmp_path, shorter_training):
    result = check_source(tmp_path, MODEL_FILE.format("batch.correct * (steps == 5) / 4"))
    assert "evaluation the answer being predicted  moved step 6 of" in result.output
    assert "by 0.25" in result.output
    assert result.exit_code == 1


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def broken(:", "SyntaxError"),
        ("x = 1", "should define one subclass"),
        ("raise SystemExit(0)", "SystemExit"),
        (MODEL_FILE.format("1 / 0"), "ZeroDivisionError"),
        (MODEL_FILE.format("torch.nan"), "not finite"),
        (MODEL_FILE.format("torch.zeros(3, 1, 1)"), "should return logits of shape"),
    ],
)
def test_any_error_exits_with_2(tmp_path, source, cause, shorter_training):
    result = check_source(tmp_path, source)
    assert (result.exit_code, cause in result.output) == (2, True)


@pytest.mark.parametrize(("name", "status"), [("dkt", 0), ("atkt_released", 1), ("dtk", 2), ("no.py", 2)])
def test_built_in_models_by_name(name, status, shorter_training):
    assert run_check(name).exit_code == status


def test_a_causal_file_passes_the_full_check(tmp_path):
    result = check_source(tmp_path, MODEL_FILE.format("0"))
    assert (result.exit_code, "no leak found" in result.output) == (0, True)


@pytest.mark.parametrize(
    ("column", "shift", "perturbations"),
    [
        ("gap", 0, set()),
        ("gap", -1, {"later questions and skills"}),
        ("hidden_gap", 0, {ANSWER}),
        ("duration", 0, {ANSWER}),
        ("duration", 1, set()),
    ],
)
def test_a_feature_is_perturbed_according_to_its_declaration(column, shift, perturbations):
    class FeatureReader(Model):
        def forward(self, batch):
            values = F.pad(batch.features[column].log1p(), (1, 1))
            return values[:, 1 - shift :][:, : batch.real.shape[1]]

    leaks = find_leaks(FeatureReader(SETTINGS, LOADER.dataset.catalogue), LOADER, SPLIT, answer_budget=1024)
    assert {leak.perturbation for leak in leaks if leak.mode == "training"} == perturbations
    assert {leak.perturbation for leak in leaks} - {"length"} == perturbations


def test_in_a_study_a_custom_model_is_checked_with_the_real_catalogue(
    in_simulated_study, shorter_training, monkeypatch
):
    repro_calls, question_count = [], load_dataset("simulated").catalogue.questions
    monkeypatch.setattr(dvc_process, "run_repro", lambda *arguments: repro_calls.append(arguments))
    source = MODEL_FILE.format("0").replace(
        "self.weight =", f"assert catalogue.questions == {question_count}; self.weight ="
    )
    assert check_source(Path(), source).exit_code == 2
    Path("dvc.yaml").touch()
    params = (layout.PIPELINE / "presets/demo.yaml").read_text()
    Path("params.yaml").write_text(params.replace("\nmodels:\n", "\nmodels:\n  mine: {}\n"))
    assert (check_source(Path(), source).exit_code, repro_calls) == (0, [])
    assert run_check("mine.py", "--dataset", "simulated").exit_code == 0
    assert "graph@simulated" in repro_calls[0]
    assert "other is not in datasets" in run_check("mine.py", "--dataset", "other").output
