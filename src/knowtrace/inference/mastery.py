"""Mastery of a skill: the model's mean probability of a correct answer to the skill's most answered questions."""

from collections.abc import Iterable

import numpy as np
import polars as pl
from scipy import sparse

from knowtrace.data.encoded import Dataset
from knowtrace.data.logs.skills import unescape_skill
from knowtrace.inference.probes import QueryFunction, predict_final_probes, predict_probes
from knowtrace.inference.vocabulary import OOV_ID, Vocabulary

MAX_SNAPSHOT_COUNT = 200  # the evenly spaced steps of one student's history at which every skill is probed


def _make_probe_weights(vocabulary: Vocabulary, skills: Iterable[str]) -> tuple[np.ndarray, sparse.csr_array]:
    """The distinct probe items [K, 2] of `skills`, and the weights [skills, K] that average them for each skill."""
    items_by_skill = [vocabulary.get_probe_items(skill) for skill in skills]
    counts = np.array([len(items) for items in items_by_skill])
    items, columns = np.unique(np.concatenate(items_by_skill), axis=0, return_inverse=True)
    return items, sparse.csr_array((np.repeat(1 / counts, counts), columns, np.append(0, counts.cumsum())))


def _get_skill_sets(answers: pl.DataFrame, dataset: Dataset, vocabulary: Vocabulary) -> pl.Series:
    """Each answer's joined skills. An answer with none takes those that the model assumed."""
    return answers["skills"].fill_null(pl.Series([*vocabulary.skill_sets, OOV_ID]).gather(dataset.joint_skill))


def compute_student_mastery(
    score_queries: QueryFunction, vocabulary: Vocabulary, answers: pl.DataFrame
) -> pl.DataFrame:
    """The table of `Tracer.mastery` for one student's `answers`, which hold no queries."""
    history, _ = vocabulary.encode(answers)
    practice = pl.DataFrame(
        {
            "answers": np.arange(1, answers.height + 1),
            "skill": _get_skill_sets(answers, history, vocabulary).str.split(";"),
            "last_answer": answers["correct"],
        }
    ).explode("skill")
    skills = practice["skill"].value_counts().sort("count", "skill", descending=[True, False]).select("skill")
    snapshots = np.unique(np.linspace(0, answers.height, MAX_SNAPSHOT_COUNT + 1).round().astype(int))
    table = pl.DataFrame({"answers": snapshots}).join(skills, how="cross")
    table = table.join(practice, ["answers", "skill"], how="full", coalesce=True)
    table = table.join(skills.with_row_index("skill_index"), "skill").sort("answers", "skill_index")

    items, weights = _make_probe_weights(vocabulary, skills["skill"])
    row_weights = weights[table["skill_index"].to_numpy()]
    steps = np.repeat(table["answers"].to_numpy(), np.diff(row_weights.indptr))
    probabilities = predict_probes(score_queries, history, np.zeros_like(steps), steps, items[row_weights.indices])
    mastery = np.add.reduceat(probabilities * row_weights.data, row_weights.indptr[:-1]).astype(np.float32)
    return table.select("answers", unescape_skill(pl.col("skill")), pl.Series("mastery", mastery), "last_answer")


def compute_class_mastery(score_queries: QueryFunction, vocabulary: Vocabulary, answers: pl.DataFrame) -> pl.DataFrame:
    """The table of `Tracer.mastery` for every student of `answers`, even one who has only queries."""
    dataset, _ = vocabulary.encode(answers)
    is_answered = answers["correct"].is_not_null()
    lengths = np.add.reduceat(is_answered.to_numpy(), dataset.starts[:-1])
    histories = dataset.select_rows(is_answered.to_numpy(), lengths)

    counts = (
        answers.select("student", "correct", skill=_get_skill_sets(answers, dataset, vocabulary))
        .filter(is_answered)
        .group_by("student", "skill")
        .agg(answer_count=pl.len(), correct_count=pl.col("correct").sum())
        .with_columns(pl.col("skill").str.split(";"))
        .explode("skill")
        .group_by("student", "skill")
        .sum()
    )
    unseen_skills = set(counts["skill"].unique()) - vocabulary.sets_by_skill.keys()
    skills = pl.Series("skill", [*vocabulary.sets_by_skill, *sorted(unseen_skills)])
    items, weights = _make_probe_weights(vocabulary, skills)
    blocks = predict_final_probes(score_queries, histories, items)
    mastery = np.concatenate([(probabilities @ weights.T).astype(np.float32) for probabilities in blocks])

    students = answers["student"].gather(dataset.starts[:-1]).to_frame()
    table = students.join(skills.to_frame(), how="cross", maintain_order="left_right")
    table = table.with_columns(mastery=mastery.ravel())
    table = table.join(counts, ["student", "skill"], how="left", maintain_order="left")
    return table.with_columns(
        unescape_skill(pl.col("skill")), pl.col("answer_count", "correct_count").fill_null(0).cast(pl.Int64)
    )
