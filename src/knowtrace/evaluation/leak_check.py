"""The leak check of a trained model: replace what a prediction must not depend on, and see whether it moves."""

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.encoded import Split
from knowtrace.evaluation.evaluation_leaks import find_evaluation_leaks
from knowtrace.evaluation.perturbations import Leak
from knowtrace.evaluation.training_leaks import find_training_leaks
from knowtrace.models.base import Model
from knowtrace.training.batches import BatchLoader

MIN_ANSWER_BUDGET, STANDARD_ANSWER_BUDGET, MAX_ANSWER_BUDGET = 2**12, 2**15, 2**19
LEAK_TABLE_HEADER = f"{'mode':<10} {'changing':<27} effect on logits"


class LeakError(KnowtraceError):
    """A trained model whose predictions depend on more than the earlier answers and the question asked."""


def compute_answer_budget(trained_answer_count: int) -> int:
    """How many answers the check may evaluate after a training on `trained_answer_count`, summed over epochs.

    It counts answers and not seconds, so that the verdict is the same on every machine.
    """
    budget = max(min(trained_answer_count // 12, STANDARD_ANSWER_BUDGET), trained_answer_count // 80)
    return min(max(budget, MIN_ANSWER_BUDGET), MAX_ANSWER_BUDGET)


def find_leaks(
    model: Model, loader: BatchLoader, split: Split, answer_budget: int, exhaustive_steps: int = 0
) -> list[Leak]:
    """Check `model`, which was trained on `split.train`, in evaluation mode and in training mode. It is not changed.

    Each of the first `exhaustive_steps` steps of a history is probed, whatever `answer_budget` is.
    """
    training = split.select_training_data(loader.dataset)
    return [
        *find_evaluation_leaks(model, loader, split.valid, answer_budget, exhaustive_steps),
        *find_training_leaks(model, training, loader.device, answer_budget // 16, exhaustive_steps),
    ]


def describe_leaks(model: Model, label: str, leaks: list[Leak]) -> str:
    heading = f"{model.name()} leaks, so it can enter only the audit table ({label}):"
    return "\n  ".join([heading, LEAK_TABLE_HEADER, *map(str, leaks)])
