"""A row per skill, in a log with no question ids or shared times: one skill's row repeats another's answer."""

import numpy as np
import polars as pl

from knowtrace.data.logs.copies.rules import make_sources

# Of the disagreements that independent answers would show. Consecutive real answers show more than half.
MAX_DISAGREEMENT_RATIO = 0.4


def _pair_with_previous(rows: pl.DataFrame) -> pl.DataFrame:
    pairs = rows.select(
        "skills",
        "correct",
        index=pl.int_range(pl.len()),
        previous_skills=pl.when(pl.col("student_code") == pl.col("student_code").shift()).then(
            pl.col("skills").shift()
        ),
        previous_correct=pl.col("correct").shift(),
    )
    return pairs.filter(pl.col("previous_skills") != pl.col("skills"))


def find_skill_pairs(rows: pl.DataFrame) -> list[list[str]]:
    """The pairs of consecutive skills that agree far more often than separate answers do. It reads the answers."""
    rate, previous_rate = pl.col("correct").mean(), pl.col("previous_correct").mean()
    statistics = (
        _pair_with_previous(rows)
        .group_by("previous_skills", "skills")
        .agg(
            evidence=pl.len() * (rate * (1 - previous_rate) + previous_rate * (1 - rate)),
            disagreements=(pl.col("correct") != pl.col("previous_correct")).sum(),
        )
    )
    upper_bound = pl.col("disagreements") + 3 * (pl.col("disagreements") + 2).sqrt()
    pairs = statistics.filter(upper_bound <= MAX_DISAGREEMENT_RATIO * pl.col("evidence"))
    return sorted(map(list, pairs.select("previous_skills", "skills").rows()))


def link_skill_pairs(rows: pl.DataFrame, skill_pairs: list[list[str]]) -> np.ndarray:
    pairs = pl.DataFrame(skill_pairs, {"previous_skills": pl.String, "skills": pl.String}, orient="row")
    links = _pair_with_previous(rows).join(pairs, pairs.columns, "semi")
    return make_sources(rows, links.with_columns(source=pl.col("index") - 1))
