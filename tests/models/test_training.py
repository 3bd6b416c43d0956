import contextlib
import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    CPU,
    LEAK_FREE_MODELS,
    SERIAL,
    add_required_times,
    build_model,
    configure_small_model,
    make_random_dataset,
    make_split,
    perturb_weights,
    train_and_predict,
    wait_until,
)

from knowtrace.config.runtime import RuntimeOptions
from knowtrace.core import layout
from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import read_json
from knowtrace.evaluation import metrics
from knowtrace.evaluation.evaluator import predict_students
from knowtrace.experiments import workers
from knowtrace.experiments.procedure import Procedure
from knowtrace.experiments.training_run import TrainingRun
from knowtrace.experiments.workers import run_trainings
from knowtrace.models import list_built_in_models, load_model
from knowtrace.training import graphs
from knowtrace.training.batches import BatchLoader, group_by_length, make_windows
from knowtrace.training.devices import list_devices, use_deterministic_mode
from knowtrace.training.graphs import choose_padded_shapes, pack_bounds
from knowtrace.training.steps import TrainStep
from knowtrace.training.trainer import train_epoch

lengths = st.lists(st.integers(1, 70), min_size=1, max_size=12).filter(lambda values: max(values) > 1)


@given(lengths, st.integers(2, 20), st.booleans(), st.integers(1, 100))
def test_batches_score_each_answer_once_within_the_budget(lengths, window, half, budget):
    dataset, overlap = make_random_dataset(lengths), (window + 1) // 2 if half else 1
    windows = make_windows(dataset, np.arange(len(lengths)), window, overlap)
    scored = []
    for batch, rows in BatchLoader(dataset, CPU).iterate_batches(
        windows, group_by_length(windows, budget, np.random.default_rng(0))
    ):
        assert batch.real.numel() <= budget or len(rows) == 1
        assert batch.real.shape[1] <= window
        assert batch.correct[batch.real].tolist() == dataset.correct[rows[batch.real].numpy()].tolist()
        for row, step in batch.scored.nonzero().tolist():
            assert step >= overlap or int(rows[row, 0]) in dataset.starts  # never cold in mid-history
        scored += rows[batch.scored].tolist()
    assert sorted(scored) == sorted(set(range(sum(lengths))) - set(dataset.starts))


def test_batches_are_mostly_answers_not_padding(simulated):
    dataset, split = simulated
    windows = make_windows(dataset, split.train, 200, 1)
    slots = sum(group.width * len(group.windows) for group in group_by_length(windows, 512))
    assert windows.length.sum() / slots > 0.85


def test_stops_on_validation_and_keeps_the_best_epoch(simulated, tmp_path):
    dataset, split = simulated
    model = build_model("dkt", dataset.catalogue, patience=2, learning_rate=0.05)
    history, _ = train_and_predict(model, dataset, split, tmp_path)
    assert len(history.epochs) == history.best_epoch + 2
    auc = metrics.compute_auc(predict_students(model, BatchLoader(dataset, CPU), split.valid))
    assert auc == max(epoch.valid_auc for epoch in history.epochs)


@pytest.mark.parametrize("name", ["atkt", "gikt", "kqn"])
def test_an_interrupted_training_resumes_to_the_same_result(name, tmp_path):
    dataset, split, epochs_run = make_random_dataset([30] * 40), make_split(40), []

    class Interrupted(Procedure):
        def group_windows(self, *arguments):
            epochs_run.append(1)
            if len(epochs_run) == 4:
                raise KeyboardInterrupt
            return super().group_windows(*arguments)

    def run_training(directory, procedure):
        model = build_model(name, max_epochs=5, halve_every=2, average_epochs=float(name == "kqn"))
        history, predictions = train_and_predict(model, dataset, split, tmp_path / directory, procedure)
        return [replace(epoch, seconds=0) for epoch in history.epochs], predictions.logits.tolist()

    with pytest.raises(KeyboardInterrupt):
        run_training("interrupted", Interrupted())
    assert run_training("interrupted", Interrupted()) == run_training("uninterrupted", Procedure())
    assert len(epochs_run) == 8  # two, the interrupted one, the three that were left, and one per run to count steps


@pytest.mark.parametrize("rate", [30, 1e30])
def test_a_diverging_loss_is_an_error_and_leaves_no_result(in_simulated_study, rate):
    training = TrainingRun("simulated", 1, *configure_small_model("dkt", learning_rate=rate))
    with pytest.raises(KnowtraceError, match=r"dkt on simulated, fold 1: the loss diverged.*learning_rate"):
        training.run(SERIAL)
    assert not training.finished


def test_one_class_or_too_few_students_is_an_error(tmp_path):
    dataset = make_random_dataset([5] * 8)
    with pytest.raises(KnowtraceError, match="only one class"):
        train_and_predict(build_model("dkt"), replace(dataset, correct=0 * dataset.correct), make_split(8), tmp_path)
    with pytest.raises(KnowtraceError, match="too few students"):
        train_and_predict(build_model("dkt"), make_random_dataset([5, 5, 1, 5]), make_split(4), tmp_path)


def test_equal_trainings_run_once_and_others_do_not_share(in_simulated_study, capsys):
    def make_training(**settings):
        return TrainingRun("simulated", 1, *configure_small_model("dkt", max_epochs=1, **settings))

    run_trainings([make_training(), make_training(dropout=0.2), make_training(dropout=0.3)], SERIAL)
    run_trainings([make_training()], SERIAL)
    assert capsys.readouterr().out.count("validation AUC") == 2


def test_concurrent_trainings_give_the_results_of_a_serial_run(in_simulated_study):
    def run_with_jobs(jobs):
        trainings = [TrainingRun("simulated", fold, *configure_small_model("dkt", max_epochs=2)) for fold in (1, 2)]
        run_trainings(trainings, replace(SERIAL, jobs=jobs))
        records = [read_json(training.directory / "record.json") for training in trainings]
        layout.TRAININGS.rename(f"trainings-{jobs}")
        return [record | {"seconds": 0} for record in records]

    assert run_with_jobs(2) == run_with_jobs(1)


@pytest.mark.parametrize("name", LEAK_FREE_MODELS)
def test_an_epoch_never_reads_a_value_back_from_its_device(name, monkeypatch):
    """The meta device holds no values, so any step that would make the host wait for a GPU raises here."""
    meta, dataset = torch.device("meta"), add_required_times(name, make_random_dataset([5, 9, 30] * 4))
    model, windows = build_model(name, average_epochs=1.0), make_windows(dataset, np.arange(12), 200, 1)
    model.prepare(dataset)
    train_step = TrainStep(model.to(meta))
    monkeypatch.setattr(train_step.optimiser, "step", lambda: None)  # fused Adam has no meta form
    assert (
        train_epoch(train_step, BatchLoader(dataset, meta), windows, group_by_length(windows, 64), name).device == meta
    )
    assert {weight.grad.device for weight in train_step.weights if weight.grad is not None} <= {meta}


def test_the_kept_weights_are_the_running_average():
    dataset, model = make_random_dataset([9] * 4), build_model("dkt", average_epochs=1.5)
    windows = make_windows(dataset, np.arange(4), 200, 1)
    train_step, weight = TrainStep(model, steps_per_epoch=2), model.output.bias
    expected = weight.detach().clone()
    for batch, rows in BatchLoader(dataset, CPU).iterate_batches(windows, group_by_length(windows, 9)):
        train_step(batch, rows)
        expected = 0.75 * expected + 0.25 * weight.detach()
    last = weight.detach().clone()
    with train_step.use_averaged_weights():
        torch.testing.assert_close(weight, expected)
    assert torch.equal(weight, last)
    assert not torch.allclose(last, expected)


@given(lengths, st.integers(2, 70), st.integers(1, 100))
def test_padding_to_few_shapes_keeps_each_batch(lengths, window, budget):
    loader = BatchLoader(make_random_dataset(lengths), CPU)
    windows = make_windows(loader.dataset, np.arange(len(lengths)), window, 1)
    groups = group_by_length(windows, budget, np.random.default_rng(0))
    shapes = choose_padded_shapes([(len(group.windows), group.width) for group in groups])
    by_group = torch.tensor(pack_bounds(windows, groups, shapes)).split([rows for rows, _ in shapes], 1)
    for (batch, rows), bounds, shape in zip(loader.iterate_batches(windows, groups), by_group, shapes, strict=True):
        padded, padded_rows = loader.gather_batch(bounds, shape[1])
        assert padded.real.shape == shape
        assert torch.equal(padded_rows[padded.real], rows[batch.real])
        assert torch.equal(padded_rows[padded.scored], rows[batch.scored])


def test_rare_shapes_share_a_graph_and_a_common_one_is_not_padded():
    rare = [(2048 // width, width) for width in (160, 128, 112, 96, 80, 64, 56, 48)]
    padded = choose_padded_shapes([(10, 200)] * 100 + rare)
    assert padded == [(10, 200)] * 100 + [(21, 160)] * 4 + [(42, 80)] * 4


@pytest.mark.parametrize("name", list_built_in_models())
def test_padding_a_batch_with_empty_rows_changes_no_loss_or_gradient(name):
    model = perturb_weights(build_model(name, window=12))
    loader = BatchLoader(add_required_times(name, make_random_dataset([5, 8])), CPU)
    model.prepare(loader.dataset)
    weights, outcomes = [weight for weight in model.parameters() if weight.requires_grad], []
    for bounds, width in (([[0, 5], [5, 8], [1, 1]], 8), ([[0, 5, 0], [5, 8, 0], [1, 1, 0]], 11)):
        model.zero_grad()
        losses = []
        for loss in model.compute_losses_at_rows(*loader.gather_batch(torch.tensor(bounds), width)):
            losses.append(loss.detach())
            if weights:
                loss.backward()
        outcomes.append([*losses, *(weight.grad for weight in weights)])
    torch.testing.assert_close(*outcomes, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("name", ["dkt_plus", "tally"])
def test_the_graphed_epoch_updates_the_weights_as_the_eager_one_does(name, monkeypatch):
    """Without a GPU, replaying a graph is running its step again."""
    capture_stream = SimpleNamespace(capture=lambda run_step: SimpleNamespace(replay=run_step))
    monkeypatch.setattr(graphs, "get_capture_stream", lambda device: capture_stream)
    monkeypatch.setattr(graphs.GraphedTrainStep, "_prepare_capture", lambda self: contextlib.nullcontext())
    loader, outcomes = BatchLoader(make_random_dataset([3, 5, 9, 30] * 5), CPU), []
    windows, settings = (
        make_windows(loader.dataset, np.arange(20), 12, 1),
        {"question_dropout": 0.0, "rare_question_answers": 0} if name == "tally" else {},
    )
    for step_class in (TrainStep, graphs.GraphedTrainStep):
        model = build_model(name, dropout=0.0, average_epochs=1.0, **settings)
        model.prepare(loader.dataset)
        train_step, losses = step_class(model), []
        for epoch in range(2):
            train_step.set_learning_rate(1e-3 / 2**epoch)
            groups = group_by_length(windows, 40, np.random.default_rng(epoch))
            losses.append(train_epoch(train_step, loader, windows, groups, name).clone())
        outcomes.append([*losses, *train_step.average])
    torch.testing.assert_close(*outcomes, atol=1e-4, rtol=0)


def test_a_subclass_of_a_built_in_model_is_not_captured_unless_it_says_so():
    class Custom(load_model("dkt")):
        pass

    class Declared(Custom):
        capturable = True

    assert [model.capturable for model in (load_model("dkt"), Custom, Declared)] == [True, False, True]


@pytest.mark.parametrize("kept_share", [0, 0.01, 0.5, 0.999])
def test_a_truncated_checkpoint_is_trained_again_with_a_note(kept_share, tmp_path, capsys):
    dataset, checkpoint = make_random_dataset([9] * 12), tmp_path / "checkpoint.pt"
    _, expected = train_and_predict(build_model("dkt", max_epochs=2), dataset, make_split(12), tmp_path)
    os.truncate(checkpoint, int(kept_share * checkpoint.stat().st_size))
    _, predictions = train_and_predict(build_model("dkt", max_epochs=2), dataset, make_split(12), tmp_path)
    assert "is truncated or corrupt, so training starts again" in capsys.readouterr().out
    assert predictions.logits.tolist() == expected.logits.tolist()


def test_float32_is_not_rounded_to_tf32_and_the_callers_choice_is_restored(request):
    operations = torch.backends.cudnn.rnn, torch.backends.cuda.matmul
    for operation in operations:
        request.addfinalizer(partial(setattr, operation, "fp32_precision", operation.fp32_precision))
        operation.fp32_precision = "tf32"
    with use_deterministic_mode(CPU):
        assert [operation.fp32_precision for operation in operations] == ["tf32", "tf32"]
    with use_deterministic_mode(torch.device("cuda")):
        assert [operation.fp32_precision for operation in operations] == ["ieee", "ieee"]
    assert [operation.fp32_precision for operation in operations] == ["tf32", "tf32"]


def test_a_killed_process_is_a_clear_error(in_simulated_study):
    def kill_a_worker():
        wait_until(lambda: any(layout.TRAININGS.rglob("checkpoint.pt")), 600)
        multiprocessing.active_children()[0].kill()

    threading.Thread(target=kill_a_worker, daemon=True).start()
    with pytest.raises(KnowtraceError, match="process was killed"):
        run_trainings(
            [TrainingRun("simulated", fold, *configure_small_model("dkt", patience=100)) for fold in (1, 2)],
            replace(SERIAL, jobs=2),
        )


def test_processes_are_assigned_to_the_gpus_round_robin(monkeypatch):
    assigned = []

    def make_pool(process_count, context, start_worker, arguments):
        assigned.extend(arguments[0].get() for _ in range(process_count))
        return ThreadPoolExecutor()

    monkeypatch.setattr(workers, "list_devices", lambda runtime: [torch.device("cuda", 0), torch.device("cuda", 1)])
    monkeypatch.setattr(workers, "_worker_device", "cpu", raising=False)
    monkeypatch.setattr(workers, "ProcessPoolExecutor", make_pool)
    workers._run_in_processes([str], process_count=5, runtime=SERIAL)
    assert assigned == ["cuda:0", "cuda:1", "cuda:0", "cuda:1", "cuda:0"]


def test_every_gpu_is_used_unless_one_device_is_named(monkeypatch):
    def list_names(gpus, name):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setenv("KNOWTRACE_DEVICE", name)
        return list(map(str, list_devices(RuntimeOptions.from_environment())))

    assert list_names(0, "") == list_names(2, "cpu") == ["cpu"]
    assert list_names(2, "") == list_names(2, "cuda") == ["cuda:0", "cuda:1"]
    assert list_names(2, "cuda:1") == ["cuda:1"]
    for gpus, name in ((0, "cuda"), (2, "cuda:2"), (2, "tpu")):
        with pytest.raises(KnowtraceError, match=f"KNOWTRACE_DEVICE is {name}"):
            list_names(gpus, name)


def test_the_thread_limit_is_local_to_the_calling_thread(request):
    def count_threads_in_new_thread():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(torch.get_num_threads).result()

    request.addfinalizer(partial(torch.set_num_threads, 1))
    torch.set_num_threads(3)
    with use_deterministic_mode(CPU):
        assert (torch.get_num_threads(), count_threads_in_new_thread()) == (1, 3)
        assert not torch.backends.mkl.is_available() or "mkl_get_max_threads() : 1" in torch.__config__.parallel_info()
    assert torch.get_num_threads() == 3
