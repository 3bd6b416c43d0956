"""Checks that a model's optional hooks for queries and live students give the logits of its `forward`."""

from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.encoded import Dataset
from knowtrace.evaluation.queries import hide_answer_columns
from knowtrace.models.base import Batch, Model
from knowtrace.models.layers.sequence import make_step_indices
from knowtrace.training.batches import BatchLoader, Windows

MAX_STEP_COUNT, TOLERANCE = 24, 2e-3


@torch.no_grad()
def validate_query_hooks(model: Model, dataset: Dataset, device: torch.device) -> None:
    """Raise `KnowtraceError` if a hook differs from `forward` on the first steps of the students of `dataset`."""
    step_count = min(MAX_STEP_COUNT, model.settings.window, dataset.lengths.min())
    windows = Windows.from_bounds(dataset.starts[:-1], np.full(len(dataset.lengths), step_count))
    hidden = Dataset.from_columns(
        dataset.catalogue, dataset.starts, hide_answer_columns(dataset.catalogue, dataset.columns)
    )
    answers, candidates = (BatchLoader(rows, device).gather_windows(windows)[0] for rows in (dataset, hidden))
    expected, logits_by_hook = model.eval()(answers), {}
    if model.is_incremental and model.carries_state:
        logits_by_hook["predict_next"] = _predict_incrementally(model, answers, candidates)
    if model.accepts_queries:
        logits_by_hook["predict_queries"] = model.predict_queries(answers, candidates, make_step_indices(answers.real))
    for hook, logits in logits_by_hook.items():
        if logits.shape != expected.shape:
            raise KnowtraceError(f"{model.name()}: {hook} should return logits [B, K], one for each candidate")
        if not (is_close := torch.isclose(logits.float(), expected.float(), TOLERANCE, TOLERANCE).all(0)).all():
            step = int(is_close.int().argmin())
            difference = (logits - expected)[:, step].abs().max()
            raise KnowtraceError(
                f"{model.name()}: after {step} answers, {hook} differs from forward by {difference:.2g}"
            )


def _predict_incrementally(model: Model, answers: Batch, candidates: Batch) -> Tensor:
    state, logits = model.init_state(len(answers.real)), []
    for step in range(answers.real.shape[1]):
        logits.append(model.predict_next(state, candidates.map(itemgetter((slice(None), [step])))))
        model.step(state, answers.map(itemgetter((slice(None), step))))
    return torch.cat(logits, -1)
