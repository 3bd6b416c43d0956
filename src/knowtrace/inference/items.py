"""What a fitted model learned about each question or skill set."""

from typing import Literal

import numpy as np
import polars as pl

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.encoded import Dataset
from knowtrace.data.logs.skills import unescape_skill
from knowtrace.inference.probes import QueryFunction, predict_final_probes
from knowtrace.inference.vocabulary import ItemCounts, Vocabulary
from knowtrace.models.base import Model

ItemKind = Literal["question", "skill"]

# Difficulty is probed after synthetic histories, because most models are never trained on a student's first answer.
REFERENCE_STUDENT_COUNT, REFERENCE_ANSWER_COUNT = 16, 10


def make_item_table(
    model: Model, score_queries: QueryFunction, vocabulary: Vocabulary, share_correct: float, by: ItemKind
) -> pl.DataFrame:
    """The table of `Tracer.get_items`. `share_correct` is the training log's."""
    if by not in ("question", "skill"):
        raise KnowtraceError(f"by is {by!r}; it should be question or skill")
    set_count = len(vocabulary.skill_sets)
    if vocabulary.questions:
        items, counts = np.array(list(enumerate(vocabulary.question_skills))), vocabulary.question_counts
    else:
        items, counts = np.array([(0, index) for index in range(set_count)]), vocabulary.skill_set_counts
    weights = np.array(counts.answers if counts else [1] * len(items)) + 1e-9
    histories = _make_reference_histories(vocabulary, items, weights, counts, share_correct)

    def compute_difficulties(probe_items: np.ndarray) -> np.ndarray:
        totals = sum(block.sum(0, np.float64) for block in predict_final_probes(score_queries, histories, probe_items))
        return 1 - np.asarray(totals) / REFERENCE_STUDENT_COUNT

    difficulties, set_indices, ids = compute_difficulties(items), items[:, 1], {"question": vocabulary.questions}
    if by == "skill" or not vocabulary.questions:
        # A set's difficulty is the mean over its questions, and is missing if it is no question's most frequent set.
        with np.errstate(invalid="ignore"):
            totals = np.bincount(set_indices, weights * difficulties, set_count)
            difficulties = totals / np.bincount(set_indices, weights, set_count)
        set_indices, ids, counts = np.arange(set_count), {}, vocabulary.skill_set_counts
    missing = [None] * len(set_indices)
    table = pl.DataFrame(
        {
            **ids,
            "skills": pl.Series(vocabulary.skill_sets).gather(set_indices),
            "difficulty": difficulties,
            "answer_count": pl.Series(counts.answers if counts else missing, dtype=pl.Int64),
            "share_correct": pl.Series(counts.correct if counts else missing, dtype=pl.Int64),
            **{name: x.detach().cpu().numpy()[set_indices] for name, x in model.get_skill_parameters().items()},
        }
    )
    table = table.with_columns(unescape_skill(pl.col("skills")), pl.col("share_correct") / pl.col("answer_count"))
    return table.fill_nan(None)


def _make_reference_histories(
    vocabulary: Vocabulary, items: np.ndarray, weights: np.ndarray, counts: ItemCounts | None, share_correct: float
) -> Dataset:
    """Average students: each draws `items` in proportion to `weights`, and is correct at the item's training rate."""
    random, row_count = np.random.default_rng(0), REFERENCE_STUDENT_COUNT * REFERENCE_ANSWER_COUNT
    indices = random.choice(len(items), row_count, p=weights / weights.sum())
    rates = (np.array(counts.correct) / weights)[indices] if counts else share_correct
    columns = {column.name: np.zeros(row_count, np.float32) for column in vocabulary.catalogue.features}
    columns |= {"question": items[indices, 0], "joint_skill": items[indices, 1]}
    columns["correct"] = (random.random(row_count) < rates).astype(np.int64)
    return Dataset.from_columns(vocabulary.catalogue, np.arange(0, row_count + 1, REFERENCE_ANSWER_COUNT), columns)
