"""Rules that find the rows that may be copies.

A rule returns, for each row, the index of the earlier row that it may copy, or else its own index. The rows are in
order of student and time. No rule that `predict` uses reads the value of an answer.
"""

import numpy as np
import polars as pl

BLOCK_LENGTH = 5  # consecutive questions that seldom recur in the same order by chance

INDEX = pl.col("index")
STUDENT_ITEM = ("student_code", "item")


def make_sources(rows: pl.DataFrame, links: pl.DataFrame) -> np.ndarray:
    sources = np.arange(rows.height)
    links = links.filter(pl.col("source") < INDEX)
    sources[links["index"].to_numpy()] = links["source"].to_numpy()
    return sources


def _starts_run(*names: str) -> pl.Expr:
    return pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in names)


def _select_clusters(rows: pl.DataFrame, starts_cluster: pl.Expr) -> pl.DataFrame:
    """The rows in clusters of two or more, with a `cluster` number. A clean log has few, so the rules stay fast."""
    rows = rows.with_row_index().with_columns(starts=starts_cluster)
    starts = pl.col("starts")
    return rows.filter(~(starts & starts.shift(-1, fill_value=True))).with_columns(cluster=starts.cum_sum())


def _starts_moment(max_ticks: float) -> pl.Expr:
    """Queries with no time share a moment."""
    tick = pl.col("tick")
    return _starts_run("student_code") | (tick.diff() > max_ticks).fill_null(tick.ne_missing(tick.shift()))


def link_near_repeats(rows: pl.DataFrame, max_ticks: float, *extra_keys: str) -> np.ndarray:
    """The same item, at most `max_ticks` after its previous row."""
    keys = ("cluster", "item", *extra_keys)
    clusters = _select_clusters(rows, _starts_moment(max_ticks)).select("index", "tick", *keys)
    links = clusters.sort(keys, maintain_order=True).with_columns(source=INDEX.shift())
    return make_sources(rows, links.filter(~_starts_run(*keys) & (pl.col("tick").diff() <= max_ticks)))


def link_adjacent_repeats(rows: pl.DataFrame) -> np.ndarray:
    return np.arange(rows.height) - ~rows.select(_starts_run(*STUDENT_ITEM)).to_series().to_numpy()


def link_all_repeats(rows: pl.DataFrame) -> np.ndarray:
    """The same item, anywhere in the history. It sorts, because a window over millions of groups is slow."""
    by_item = rows.select(*STUDENT_ITEM).with_row_index().sort(*STUDENT_ITEM, maintain_order=True)
    return make_sources(rows, by_item.with_columns(source=INDEX.shift()).filter(~_starts_run(*STUDENT_ITEM)))


def _pair_skills(rows: pl.DataFrame, candidates: pl.DataFrame, *keys: str) -> np.ndarray:
    """Within each group, the k-th rows under each skill go together, so that retries stay apart."""
    labels = candidates.select(*keys, "skills").unique()
    varying = labels.filter(labels.select(keys).is_duplicated())  # few, unless the export has a row per skill
    candidates = candidates.join(varying, keys, "semi", nulls_equal=True, maintain_order="left")
    candidates = candidates.with_columns(turn=INDEX.cum_count().over(*keys, "skills"))
    return make_sources(rows, candidates.with_columns(source=INDEX.first().over(*keys, "turn")))


def link_skill_rows(rows: pl.DataFrame, max_ticks: float) -> np.ndarray:
    """One question under other skills, at the same moment or, without times, in adjacent rows."""
    is_timed = rows["tick"].count() > 0
    clusters = _select_clusters(rows, _starts_moment(max_ticks) if is_timed else _starts_run(*STUDENT_ITEM))
    # Without question ids, only a shared time shows that two skills belong to one answer.
    required_column = "question" if rows["question"].count() else "tick"
    return _pair_skills(rows, clusters.drop_nulls(required_column), "cluster", "question")


def link_distant_skill_rows(rows: pl.DataFrame) -> np.ndarray:
    """One question under other skills, anywhere in the history."""
    labelled = rows.with_row_index().drop_nulls(["question", "skills"])
    labelled = labelled.drop_nulls("tick") if rows["tick"].count() else labelled
    pairs = labelled.select("question", "skills").unique()
    varying = labelled.join(pairs.filter(pl.col("question").is_duplicated()), "question", "semi", maintain_order="left")
    return _pair_skills(rows, varying, "student_code", "question")


def measure_runs(rows: pl.DataFrame, *extra_keys: str) -> tuple[np.ndarray, np.ndarray]:
    """For each row, its offset in its run of one student's item, and the length of that run."""
    starts = np.flatnonzero(rows.select(_starts_run(*STUDENT_ITEM, *extra_keys)).to_series().to_numpy())
    lengths = np.diff(starts, append=rows.height)
    return np.arange(rows.height) - np.repeat(starts, lengths), np.repeat(lengths, lengths)


def _select_answers(rows: pl.DataFrame) -> pl.DataFrame:
    """An export multiplies its answers, but not the queries that are added to it."""
    return rows.with_row_index().filter(pl.col("correct").is_not_null())


def find_common_run_length(rows: pl.DataFrame) -> int:
    """N, if every answer comes N times in a row."""
    answers = _select_answers(rows.select(*STUDENT_ITEM, "correct"))
    return int(np.gcd.reduce(measure_runs(answers)[1])) if answers.height else 1


def link_multiplied_rows(rows: pl.DataFrame, copy_count: int) -> np.ndarray:
    """Each `copy_count` rows of a run are one answer. So is a longer run that they do not divide."""
    answers = _select_answers(rows.select(*STUDENT_ITEM, "correct"))
    offsets, lengths = measure_runs(answers)
    is_copy = np.where(lengths % copy_count == 0, offsets % copy_count > 0, (lengths > copy_count) & (offsets > 0))
    return make_sources(rows, answers.with_columns(source=INDEX.shift()).filter(is_copy))


def link_identical_runs(rows: pl.DataFrame, copy_count: int) -> np.ndarray:
    """As `link_multiplied_rows`, but it reads the answers to keep the retries beside the copies. Only `fit` may."""
    offsets, lengths = measure_runs(rows, "correct")
    return np.arange(rows.height) - ((offsets % copy_count > 0) & (offsets < lengths - lengths % copy_count))


def link_repeated_blocks(rows: pl.DataFrame) -> np.ndarray:
    """Exports that were concatenated: the whole file several times, or overlapping stretches of a history."""
    answers = _select_answers(rows).select("index", "row", *STUDENT_ITEM).sort("student_code", "row")
    if answers.height and np.gcd.reduce(answers["student_code"].unique_counts().to_numpy()) > 1:
        by_item = answers.sort(*STUDENT_ITEM, maintain_order=True)
        offsets, lengths = measure_runs(by_item)
        if (export_count := np.gcd.reduce(lengths)) > 1:
            positions = np.arange(by_item.height) - offsets + offsets % (lengths // export_count)
            return make_sources(rows, by_item.with_columns(source=by_item["index"].gather(positions)))
    window = [pl.col("item").shift(-offset).alias(f"item_{offset}") for offset in range(BLOCK_LENGTH)]
    is_block = pl.col("student_code") == pl.col("student_code").shift(1 - BLOCK_LENGTH)
    is_varied = pl.all_horizontal(window[offset] != window[offset + 1] for offset in range(BLOCK_LENGTH - 1))
    blocks = answers.with_row_index("start").select("start", key=pl.struct("student_code", *window).hash())
    blocks = blocks.filter(answers.select(is_block & is_varied).to_series()).filter(pl.col("key").is_duplicated())
    blocks = blocks.with_columns(first=pl.col("start").first().over("key"))
    anchors = blocks.select("start", lag=pl.col("start").cast(pl.Int64) - pl.col("first"))
    anchors = anchors.filter(pl.col("lag") >= BLOCK_LENGTH)
    # Each block extends in both directions, for as long as the items at its lag still match.
    links = answers.with_row_index("start").join(anchors, "start", "left", maintain_order="left")
    links = links.with_columns(is_anchor=pl.col("lag").is_not_null())
    links = links.filter(pl.col("student_code").is_in(links.filter("is_anchor")["student_code"].unique().implode()))
    links = links.with_columns(pl.col("lag").forward_fill().backward_fill().over("student_code"))
    links = links.filter(pl.col("start") >= pl.col("lag"))
    earlier_rows = answers[links["start"] - links["lag"]]
    is_match = (earlier_rows["item"] == links["item"]) & (earlier_rows["student_code"] == links["student_code"])
    links = links.with_columns(source=earlier_rows["index"], is_match=is_match)
    stretch = _starts_run("student_code", "lag", "is_match").cum_sum()
    return make_sources(rows, links.filter(pl.col("is_match") & pl.col("is_anchor").any().over(stretch)))
