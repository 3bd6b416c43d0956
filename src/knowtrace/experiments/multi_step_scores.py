"""Adding multi-step-ahead scores to the record of a finished training, from its stored weights."""

from knowtrace.config.runtime import RuntimeOptions
from knowtrace.data.encoded import load_dataset, load_split
from knowtrace.evaluation.multi_step import predict_multi_step
from knowtrace.evaluation.scores import summarise_auc
from knowtrace.experiments.execution import use_training_device
from knowtrace.experiments.record_cache import find_computable_fractions, find_record, import_record
from knowtrace.experiments.records import SubsetScore
from knowtrace.experiments.training_run import TrainingRun


def add_multi_step_scores(training: TrainingRun, fractions: list[str], runtime: RuntimeOptions) -> None:
    """Score each of the observed `fractions` that the record lacks. Without local weights, it stays unscored."""
    record = find_record(training.identity, "test")
    if record is None or not (missing_fractions := find_computable_fractions(record, fractions)):
        return
    dataset, split = load_dataset(training.dataset), load_split(training.dataset, training.fold)
    model, scores = training.load_trained_model(dataset, runtime), dict(record.get_scores("test").multi_step)
    with use_training_device(runtime) as device:
        for fraction in missing_fractions:
            predictions = predict_multi_step(model.to(device), dataset, split, float(fraction), device, runtime.jobs)
            scores[fraction] = SubsetScore(**summarise_auc(predictions))
    import_record(record.replace_multi_step_scores(scores))
