"""Synthetic records and studies, whose correct rankings and verdicts are known."""

from functools import cache

import numpy as np
from support import make_random_dataset, make_split

from knowtrace.config.params import Params
from knowtrace.core import layout
from knowtrace.core.files import write_json
from knowtrace.evaluation.evaluator import Predictions
from knowtrace.evaluation.scores import compute_scores
from knowtrace.experiments.records import Record
from knowtrace.experiments.results import Result, ResultRow, Status
from knowtrace.report.reading import read_results

DATASET = make_random_dataset([30] * 60)


def score_logits(logits, dataset=DATASET):
    predictions = Predictions(np.arange(len(logits)), dataset.correct, logits)
    return compute_scores(predictions, dataset, make_split(len(dataset.lengths)))


@cache
def score_signal(fold, signal):
    """A higher `signal` gives a higher AUC. Fold 1 is the hardest."""
    return score_logits((signal + 0.1 * fold) * DATASET.correct + np.random.default_rng(fold).normal(size=1800))


def make_record(fold=1, signal=1.0, seed=0, settings=None, scores=None, hit_epoch_limit=False):
    scores = scores or score_signal(fold, signal)
    identity = {"dataset": "toy", "data_hash": "", "fold": fold, "model": "toy", "protocol": 1, "model_version": 1}
    return Record(
        training=identity | {"settings": {"seed": seed, **(settings or {})}, "departures": {}},
        device="cpu",
        precision="float32",
        torch="",
        seconds=20.0 * fold,
        best_epoch=1,
        hit_epoch_limit=hit_epoch_limit,
        curves={curve: [0.7, 0.6] for curve in ("train_loss", "valid_loss", "valid_auc")},
        diagnostics={},
        valid=scores,
        test=scores,
    )


def make_row(content, **spec):
    """`content` is a list of records, or a status."""
    is_status = isinstance(content, Status)
    return ResultRow(**spec, status=content, records=[]) if is_status else ResultRow(**spec, records=content)


def write_study(cells, ablations=None, dataset="assist09", students=1000, lacks_times=(), **sections):
    """Write result files into the working directory, and read them as `Results`.

    `cells` has each model's row content, and `ablations` has it by model, table and variant. `sections` are params.
    """
    for model, content in cells.items():
        result = Result(format=2, rows=[make_row(content)], lacks_times=model in lacks_times)
        write_json(layout.get_result_path("train", dataset, model), result.to_json())
    ablation_params = {}
    for model, tables in (ablations or {}).items():
        rows = [make_row(tables[t][variant], table=t, variant=variant) for t in tables for variant in tables[t]]
        write_json(layout.get_result_path("ablate", model), Result(format=2, rows=rows).to_json())
        specs = {t: {"curves": True, "variants": {variant: {} for variant in tables[t]}} for t in tables}
        ablation_params[model] = {"model": model, "dataset": dataset, "folds": [1], "tables": specs}
    counts = dict.fromkeys(["questions", "skills", "answers", "rows_read"], 1)
    write_json(layout.get_statistics_path(dataset), counts | {"students": students, "rows_dropped": {}})
    params = {
        "datasets": {dataset: {"source": "published"}},
        "split": {"seed": 0},
        "train": {"datasets": [dataset], "folds": [1, 2], "seed": 0, "max_epochs": 2, "patience": 1},
        "models": {model: {} for model in cells},
        "ablations": ablation_params,
        "audits": {},
        "kqn_analyses": {},
        "gate": {"tolerance": 0.005},
    }
    return read_results(Params.model_validate(params | sections))
