"""The contract of every model. A new module in knowtrace/models is covered automatically.

The tests of causality and of the incremental form run with time columns, which a model may read or ignore.
Tests of other properties pass `may_leak=True`, which only skips repeating the leak check after their training.
"""

import contextlib
import copy
import json
import tempfile
from dataclasses import replace
from operator import itemgetter
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    CATALOGUE,
    CPU,
    LEAK_FREE_MODELS,
    TIMED_CATALOGUE,
    add_random_times,
    add_required_times,
    build_model,
    configure_small_model,
    make_batch,
    make_random_dataset,
    make_split,
    perturb_weights,
    run_command,
    train_and_predict,
    write_dataset,
)

from knowtrace.analyses.protocol_overrides import ProtocolOverrides
from knowtrace.config.params import DatasetParams
from knowtrace.core.errors import KnowtraceError
from knowtrace.data.clean import clean_dataset
from knowtrace.data.encoded import load_dataset
from knowtrace.data.sources import Source, SourceFile
from knowtrace.evaluation import metrics
from knowtrace.evaluation.evaluator import predict_students
from knowtrace.experiments.short_training import check_model
from knowtrace.kernels.bridge import plain_forms
from knowtrace.models import load_model
from knowtrace.training.batches import BatchLoader

VARIANTS = [
    ("atkt", {"attention": False}),
    ("kqn", {"cell": "gru"}),
    ("ktm", {"rank": 0}),
    ("akt", {"blocks": 2}),
    ("gakt", {"normalise": False}),
    ("best_lr", {"features": "pfa_original"}),
    ("folibikt", {"decay": False}),
    ("rekt", {"max_lag": 5}),
    ("gikt", {"graph_layers": 0}),
    ("gikt", {"recap_size": 0, "related_skills": 0}),
    ("gikt", {"related_skills": 2, "attention": False}),
    ("gikt", {"recap_of": "states"}),
    ("gikt", {"neighbour_redraws": 3}),
    *(("gikt", {"recap_selection": "soft", "soft_compares": source}) for source in ("questions", "skills", "graph")),
]
for_each_model = pytest.mark.parametrize("name", LEAK_FREE_MODELS)
for_each_variant = pytest.mark.parametrize(
    ("name", "settings"), [(name, {}) for name in LEAK_FREE_MODELS] + VARIANTS, ids=str
)


@for_each_variant
def test_passes_the_leak_check(name, settings):
    assert check_model(*configure_small_model(name, window=12, **settings), update_count=8, exhaustive_steps=24) == []


@for_each_model
@pytest.mark.parametrize("window", [2, 7, 8])
def test_every_answer_but_the_first_is_scored_once(name, window):
    dataset = add_required_times(name, make_random_dataset([1, 2, window, window + 1, 2 * window + 1]))
    predictions = predict_students(build_model(name, window=window), BatchLoader(dataset, CPU), np.arange(5))
    assert predictions.rows.tolist() == [row for row in range(len(dataset.correct)) if row not in dataset.starts]
    assert predictions.logits.dtype == np.float32


@for_each_variant
def test_a_prediction_is_independent_of_the_batch_and_of_later_rows(name, settings):
    model = perturb_weights(build_model(name, TIMED_CATALOGUE, window=10, **settings))
    dataset = add_random_times(make_random_dataset([33, 4, 12, 50]))
    batched = predict_students(model, BatchLoader(dataset, CPU), np.arange(4)).logits
    alone = [predict_students(model, BatchLoader(dataset, CPU), np.array([student])).logits for student in range(4)]
    np.testing.assert_allclose(np.concatenate(alone), batched, atol=1e-4)
    prefix = predict_students(model, BatchLoader(replace(dataset, starts=np.array([0, 18])), CPU), np.array([0])).logits
    np.testing.assert_allclose(prefix, batched[:17], atol=1e-4)


@for_each_model
def test_learns_from_the_history_of_simulated_students(name, simulated, tmp_path):
    dataset, split = add_required_times(name, simulated[0]), simulated[1]
    model = build_model(name, dataset.catalogue, max_epochs=4)
    _, predictions = train_and_predict(model, dataset, split, tmp_path)
    assert metrics.compute_auc(predictions) > 0.65
    # With shuffled answers in the histories, only the AUC from question difficulty remains.
    shuffled = replace(dataset, correct=np.random.default_rng(0).permutation(dataset.correct))
    without_history = replace(
        predict_students(model, BatchLoader(shuffled, CPU), split.test), correct=predictions.correct
    )
    assert metrics.compute_auc(predictions) > metrics.compute_auc(without_history) + 0.03


@for_each_model
def test_test_answers_do_not_reach_the_weights(name, tmp_path):
    dataset, split = add_random_times(make_random_dataset([20] * 24)), make_split(24)
    in_test = np.isin(dataset.get_student_indices(np.arange(len(dataset.correct))), split.test)
    results = []
    for index, variant in enumerate([dataset, replace(dataset, correct=dataset.correct ^ in_test)]):
        model = build_model(name, TIMED_CATALOGUE, max_epochs=3)
        history, _ = train_and_predict(model, variant, split, tmp_path / str(index), may_leak=True)
        results.append((history.best_epoch, model.state_dict()))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.fixture(scope="module")
def coin_flips(tmp_path_factory):
    """Coin-flip answers to questions of three skills, as repeated rows of a raw file, cleaned."""
    random, rows = np.random.default_rng(0), ["order_id,user_id,problem_id,correct,skill_id,skill_name"]
    for order in range(240 * 25):
        question, correct = random.integers(6), random.integers(2)
        rows += [f"{order},{order % 240},{question},{correct},{question + k},x" for k in range(3)]
    with contextlib.chdir(tmp_path_factory.mktemp("coin_flips")):
        Path("log.csv").write_text("\n".join(rows))
        source = Source(reader="assist09:read_answers", files=[SourceFile(name="log.csv")], min_answers=3, terms="")
        write_dataset(clean_dataset(source, Path(), DatasetParams(source="release"), seed=0), "coins")
        return load_dataset("coins")


@for_each_model
def test_coin_flips_given_as_repeated_rows_cannot_be_predicted(name, coin_flips, tmp_path):
    dataset = add_required_times(name, coin_flips)
    model = build_model(name, dataset.catalogue, max_epochs=4)
    _, predictions = train_and_predict(model, dataset, make_split(240), tmp_path, may_leak=True)
    assert metrics.compute_auc(predictions) == pytest.approx(0.5, abs=0.05)


def test_the_same_coin_flips_are_predicted_if_the_rows_are_not_merged(coin_flips, tmp_path):
    dataset, split = ProtocolOverrides(row_per_skill=True).prepare_data(coin_flips, make_split(240))
    _, predictions = train_and_predict(build_model("dkt", dataset.catalogue, max_epochs=4), dataset, split, tmp_path)
    assert metrics.compute_auc(predictions) > 0.8


@for_each_model
def test_trains_without_question_ids_unless_it_declares_needs_questions(name, tmp_path):
    dataset = add_required_times(name, make_random_dataset([10] * 12))
    catalogue = replace(dataset.catalogue, questions=0, edges=CATALOGUE.edges[:0])
    dataset = replace(dataset, catalogue=catalogue, question=0 * dataset.question)
    with pytest.raises((IndexError, RuntimeError)) if load_model(name).needs_questions else contextlib.nullcontext():
        _, predictions = train_and_predict(
            build_model(name, catalogue, max_epochs=1), dataset, make_split(12), tmp_path
        )
        assert len(predictions.rows) == 3 * 9


def list_incremental_cases():
    """Each incremental variant with times, and without times or question ids where it does not need them."""
    for name, settings in [(name, {}) for name in LEAK_FREE_MODELS] + VARIANTS:
        model_class = load_model(name)
        if model_class.is_incremental:
            yield name, settings, "all columns"
            yield from [(name, settings, "no times")] * (not model_class.needs_times)
            if model_class.uses_questions and not model_class.needs_questions:
                yield name, settings, "no questions"


@pytest.mark.parametrize(("name", "settings", "columns"), list(list_incremental_cases()), ids=str)
@torch.no_grad()
def test_the_incremental_form_equals_forward(name, settings, columns):
    length, dataset = 40, make_random_dataset([40] * 12)
    dataset = dataset if columns == "no times" else add_random_times(dataset)
    if columns == "no questions":
        catalogue = replace(dataset.catalogue, questions=0, edges=CATALOGUE.edges[:0])
        dataset = replace(dataset, catalogue=catalogue, question=0 * dataset.question)
    model = build_model(name, dataset.catalogue, **settings)
    model.prepare(dataset)
    model, batch = perturb_weights(model), make_batch(dataset).map(itemgetter(slice(3)))
    assert model.carries_state
    expected, state, weights = model(batch), model.init_state(3), model.export_weights()
    dtypes = {key: tensor.dtype for key, tensor in state.items()}
    hidden_columns = {column.name for column in dataset.catalogue.features if column.known == "after"}
    features = {key: values * (key not in hidden_columns) for key, values in batch.features.items()}
    all_candidates = batch._replace(correct=0 * batch.correct, features=features)

    students = torch.arange(3)
    for step in range(length):
        if step == 30:  # callers drop and reorder students
            students = torch.tensor([2, 0])
            state = {key: tensor[students] for key, tensor in state.items()}
        # The true next question is between two others, which must not affect its logit.
        candidates = all_candidates.map(itemgetter((students[:, None], torch.tensor([step - 1, step, 0]))))
        state_before = copy.deepcopy(state)
        logits = model.predict_next(state, candidates)
        assert logits.shape == candidates.skill.shape
        torch.testing.assert_close(logits[:, 1], expected[students, step], rtol=1e-3, atol=2e-4)
        assert all(torch.equal(state[key], tensor) for key, tensor in state_before.items())
        model.step(state, batch.map(itemgetter((students, step))))
    assert {key: tensor.dtype for key, tensor in state.items()} == dtypes
    assert {len(tensor) for tensor in state.values()} == {2}
    torch.testing.assert_close(model.export_weights(), weights, rtol=0, atol=0)


@pytest.mark.parametrize(("name", "hook"), [("dkt", "predict_next"), ("sakt", "predict_queries")])
def test_the_check_names_a_hook_that_differs_from_forward(name, hook):
    model_class, settings = configure_small_model(name, window=12)
    shifted_hook = {hook: lambda *arguments: getattr(model_class, hook)(*arguments) + 0.1}
    with pytest.raises(KnowtraceError, match=f"after 0 answers, {hook} differs from forward by 0.1"):
        check_model(type("Shifted", (model_class,), shifted_hook | {"__module__": __name__}), settings, 8, 24)


def test_a_users_subclass_does_not_inherit_the_incremental_form():
    assert load_model("dkt_plus").is_incremental
    assert not type("Subclass", (load_model("dkt"),), {}).is_incremental
    assert type("Subclass", (load_model("dkt"),), {"is_incremental": True}).is_incremental


@for_each_model
def test_uses_questions_is_declared_correctly(name):
    model, batch = perturb_weights(build_model(name)), make_batch(add_required_times(name, make_random_dataset([12])))
    same_skills = batch._replace(question=(batch.question + CATALOGUE.joint_skills) % CATALOGUE.questions)
    assert torch.equal(model(batch), model(same_skills)) != model.uses_questions


@for_each_variant
def test_keeps_every_tensor_on_its_device(name, settings):
    """The meta device raises on a CPU tensor, and on any operation that reads a value back to the host."""
    if name == "tally":
        pytest.skip("its features are computed on the host in evaluation; test_training.py covers its training")
    meta = torch.device("meta")
    model = build_model(name, TIMED_CATALOGUE, **settings).to(meta)
    batch = make_batch(add_random_times(make_random_dataset([5, 3])), meta)
    for term in model.losses(batch):
        if term.requires_grad:
            term.backward()
    assert model.eval()(batch).device == meta


@for_each_model
def test_the_reference_forms_give_nearly_the_same_gradient_in_bfloat16(name):
    """Autocast is entered here, because the trainer uses it only on a processor with bfloat16 instructions."""
    model, results = perturb_weights(build_model(name)), []
    batch = make_batch(add_required_times(name, make_random_dataset([30] * 8)))
    for dtype in (torch.float32, torch.bfloat16):
        with plain_forms(), torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
            loss = next(model.losses(batch))
        model.zero_grad()
        if loss.requires_grad:
            loss.backward()
        gradients = (weight.grad.flatten() for weight in model.parameters() if weight.grad is not None)
        results.append(torch.cat([loss.detach()[None], *gradients]))
    error = (results[1] - results[0]).norm() / results[0].norm()
    if error == 0:
        pytest.skip("the reference forms of this model have no bfloat16 product")
    assert error < 0.15


def train_every_model():
    """Each model's test logits, by its name."""
    logits = {}
    for name in LEAK_FREE_MODELS:
        model = build_model(name, max_epochs=2, mixed_precision=True, learning_rate=1e-3)
        dataset = add_required_times(name, make_random_dataset([9, 30] * 8))
        with tempfile.TemporaryDirectory() as directory:
            _, predictions = train_and_predict(model, dataset, make_split(16), Path(directory), may_leak=True)
        logits[name] = predictions.logits.tolist()
    return logits


def test_one_seed_gives_identical_predictions_in_two_processes():
    """The other process has another thread count and another hash seed."""
    script = "import json, models.test_contract as tests; print(json.dumps(tests.train_every_model()))"
    environment = {"OMP_NUM_THREADS": "2", "PYTHONHASHSEED": "random"}
    other_logits = json.loads(run_command("python", "-c", script, cwd=Path(__file__).parents[1], **environment))
    assert list(other_logits) == LEAK_FREE_MODELS
    assert other_logits == train_every_model()
