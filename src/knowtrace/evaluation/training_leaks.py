"""The leak check in training mode, on the logits that the model's objective is computed from.

Batches of one shape are run under one seed, so that dropout drops the same units in each.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from knowtrace.data.encoded import Dataset
from knowtrace.evaluation.model_state import preserve_state
from knowtrace.evaluation.perturbations import (
    AFTER,
    BEFORE,
    COMBINED,
    SECOND_RUN,
    SINGLE_PERTURBATIONS,
    TOLERANCE,
    Leak,
    Perturbation,
    Perturber,
    compare_logits,
)
from knowtrace.models.base import Batch, Model
from knowtrace.training.batches import BatchLoader, WindowGroup, make_windows
from knowtrace.training.devices import use_seed

MODE = "training"
BATCH_ANSWERS, MIN_PROBES_PER_BATCH = 4096, 4
# Every batch ends with the window under each of these replacements. All batches then hold one set of distinct
# values, so a model that applies dropout to a table of the batch's distinct questions draws the same masks.
ANCHOR_COLUMNS = ((), AFTER, BEFORE, BEFORE + AFTER)


def find_training_leaks(
    model: Model, training: Dataset, device: torch.device, answer_budget: int, exhaustive_steps: int
) -> list[Leak]:
    """Probe the first window of the longest history of `training`, which is what `model.prepare` was given."""
    generator, student = np.random.default_rng(0), int(training.lengths.argmax())
    length = min(int(training.lengths[student]), model.settings.window)
    rows = training.starts[student] + np.arange(length)
    perturber = Perturber(training.select_rows(rows, np.array([length])), training, generator)

    steps = np.append([0, length - 1], 1 + generator.permutation(length - 2))
    steps = steps[: max(MIN_PROBES_PER_BATCH, answer_budget // length)]
    steps = np.union1d(steps, np.arange(min(exhaustive_steps, length)))
    batch_count = -(-len(steps) // max(MIN_PROBES_PER_BATCH, BATCH_ANSWERS // length))
    steps_by_batch = np.resize(steps, (batch_count, -(-len(steps) // batch_count)))

    check = _TrainingCheck(model, device, perturber, rows, probe_count=steps_by_batch.shape[1])
    for target_steps in steps_by_batch:
        differences = check.compute_differences(COMBINED, target_steps)
        if differences.max() > TOLERANCE and (leaks := check.examine_probes(target_steps, differences)):
            return leaks
    return []


class _Run(NamedTuple):
    logits: np.ndarray  # [recordings, probes, length]: those of cross-entropies, then those of `forward`
    loss_count: int
    next_draws: list[float]  # equal in two runs that drew as many random numbers


class _TrainingCheck:
    def __init__(
        self, model: Model, device: torch.device, perturber: Perturber, training_rows: np.ndarray, probe_count: int
    ) -> None:
        self.model, self.device, self.perturber, self.training_rows = model, device, perturber, training_rows
        self.length, self.probe_count = len(training_rows), probe_count
        self.original = self.run_batch(SECOND_RUN, np.zeros(probe_count, int))

    def run_batch(self, perturbation: Perturbation, target_steps: np.ndarray) -> _Run:
        """The objective's first term on a batch without padding: a probe for each of `target_steps`, then anchors."""
        row_count, steps = self.probe_count + len(ANCHOR_COLUMNS), np.arange(self.length)
        masks = {}
        for column in self.perturber.histories.catalogue.columns:
            anchors = np.array([column.known in replaced for replaced in ANCHOR_COLUMNS]).repeat(self.length)
            masks[column.name] = np.append(perturbation.get_mask(column, steps - target_steps[:, None]), anchors)
        copies = self.perturber.replace_values(np.tile(steps, row_count), np.full(row_count, self.length), masks)
        windows = make_windows(copies, np.arange(row_count), self.length, overlap=1)
        batch, _ = next(
            BatchLoader(copies, self.device).iterate_batches(windows, [WindowGroup(np.arange(row_count), self.length)])
        )
        rows = torch.tensor(self.training_rows, device=self.device).repeat(row_count, 1)

        with preserve_state(self.model), _seed_all_generators(self.device), torch.enable_grad():
            with _LogitRecorder(batch) as recorder, self.model.train().register_forward_hook(recorder.record_forward):
                next(iter(self.model.compute_losses_at_rows(batch, rows)))
            if not (recorder.loss_logits and recorder.is_complete):  # the prediction's own loss may be unrecorded
                recorder.loss_logits.append(self.model(batch).detach().float())
            next_draws = torch.rand(()), torch.rand((), device=self.device), random.random(), np.random.random()
        logits = torch.stack(recorder.loss_logits + recorder.forward_logits)[:, : self.probe_count]
        return _Run(logits.cpu().numpy(), len(recorder.loss_logits), [float(draw) for draw in next_draws])

    def compute_differences(self, perturbation: Perturbation, target_steps: np.ndarray) -> np.ndarray:
        """[probes, length]: how far each logit up to its probe's target step is from the original's."""
        run, original = self.run_batch(perturbation, target_steps), self.original
        if run.next_draws != original.next_draws or run.logits.shape != original.logits.shape:
            return np.zeros(run.logits.shape[1:])  # the random masks differ, which is no leak
        differences = np.nan_to_num(np.abs(run.logits - original.logits))
        differences *= np.arange(self.length) <= target_steps[:, None]
        # An auxiliary loss may read the answer, as a reconstruction does, so one causal loss is enough.
        most_causal_loss = differences[: run.loss_count].max((1, 2)).argmin()
        return np.maximum(differences[most_causal_loss], differences[run.loss_count :].max(0, initial=0))

    def examine_probes(self, target_steps: np.ndarray, differences: np.ndarray) -> list[Leak]:
        """Give every row the same target step, since statistics over the batch at one step are no leak."""
        if self.compute_differences(SECOND_RUN, target_steps).max() > TOLERANCE:
            return []  # random numbers from a source that cannot be seeded
        probe, moved_step = np.unravel_index(differences.argmax(), differences.shape)

        def find_leak(perturbation: Perturbation) -> list[Leak]:
            for step in dict.fromkeys([moved_step, target_steps[probe], target_steps.min()]):
                largest = self.compute_differences(perturbation, np.full(self.probe_count, step)).max(0)
                if leaks := compare_logits(MODE, perturbation.name, largest, TOLERANCE, self.length):
                    return leaks
            return []

        combined = find_leak(COMBINED)
        return combined and ([leak for single in SINGLE_PERTURBATIONS for leak in find_leak(single)] or combined)


class _LogitRecorder(TorchFunctionMode):
    """Records the inputs of binary cross-entropies and the outputs of `forward`, in this thread alone."""

    def __init__(self, batch: Batch) -> None:
        super().__init__()
        self.batch, self.is_complete = batch, True
        self.loss_logits: list[Tensor] = []
        self.forward_logits: list[Tensor] = []

    def record_forward(self, model: torch.nn.Module, args: tuple, logits: Tensor) -> None:
        if len(args) == 1 and args[0] is self.batch:  # an augmented batch may have its steps in another order
            self.forward_logits.append(logits.detach().float().clone())

    def record_loss(self, values: Tensor) -> None:
        """`values` has every step, or is a selection such as `logits[batch.scored]` or `logits[:, 1:]`."""
        if values.dim() and len(values) in (len(self.batch.real), values.numel()):
            for mask in (self.batch.real, self.batch.scored):
                if mask.sum() == values.numel():
                    self.loss_logits.append(values.new_zeros(mask.shape).masked_scatter(mask, values))
                    return
        self.is_complete = False

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if func in (F.binary_cross_entropy_with_logits, F.binary_cross_entropy):
            self.record_loss(args[0].detach().float())
        return func(*args, **kwargs or {})


@contextmanager
def _seed_all_generators(device: torch.device) -> Iterator[None]:
    """A model may also draw from the global generators of Python and numpy."""
    with use_seed(0, device):
        python_state, numpy_state = random.getstate(), np.random.get_state()
        random.seed(0)
        np.random.seed(0)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
