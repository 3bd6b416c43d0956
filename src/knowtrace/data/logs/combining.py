"""Combines several parsed logs into one sequence of answers per student, with their overlap counted once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from knowtrace.config.params import LogParseOptions
from knowtrace.core.errors import KnowtraceError
from knowtrace.data.logs.conventions import Conventions
from knowtrace.data.logs.copies.merging import MULTIPLIED, merge_copies
from knowtrace.data.logs.limits import require_within
from knowtrace.data.logs.log import Log
from knowtrace.data.logs.ordering import sort_rows
from knowtrace.data.logs.times import convert_to_instants

OVERLAP_REASON = "also_in_another_log"
OVERLAP_BLOCK_LENGTH = 8  # consecutive answers that seldom recur by chance

ITEM = pl.coalesce("question", "skills")


@dataclass(frozen=True)
class CombinedLog:
    answers: pl.DataFrame  # as `Log.answers`
    answer_indices: list[pl.Series]  # for each log, the index in `answers` that predicts each of its own answers
    dropped: dict[str, int]  # the answers that were merged into another log's, by reason
    copy_rules: dict[str, bool]  # as `Conventions.copy_rules`, decided on all logs together


def combine_logs(
    logs: Sequence[Log], origins: Sequence[object], options: LogParseOptions, training: Conventions | None
) -> CombinedLog:
    """Order the answers of `logs` by time. Equal or absent times keep the order of `logs`.

    `origins` name the logs in errors. `training` is None if the logs are for `fit`, which drops their queries.
    """
    if len(logs) == 1:
        answers = logs[0].answers
        return CombinedLog(answers, [pl.int_range(answers.height, eager=True)], {}, logs[0].conventions.copy_rules)
    origin = " and ".join(map(str, origins))
    frames = [
        log.answers.with_columns(time=times, log_index=index)
        for index, (log, times) in enumerate(zip(logs, _align_times(logs, origins), strict=True))
    ]
    rows = pl.concat(frames, how="vertical_relaxed").with_row_index("row")
    require_within("rows", rows.height, origin)
    if not rows["time"].count() and options.copies != "none":
        _raise_on_untimed_overlap(rows, origins)
    rows, first_row = _match_overlapping_rows(rows)
    is_first = pl.col("row") == first_row
    dropped = Counter({OVERLAP_REASON: rows.select((~is_first).sum()).item()})
    is_kept = is_first if training else is_first & pl.col("correct").is_not_null()
    kept_rows = sort_rows(rows.filter(is_kept), "oldest-first", None, origin)
    require_within("answers of one student", kept_rows["student_code"].rle().struct["len"].to_numpy().max(), origin)

    # A copy may be in another log than its original.
    merged = merge_copies(kept_rows, *_exclude_multiplicity_rules(options, training), origin)
    dropped.update(merged.merged_counts)
    other_columns = rows.drop(*merged.answers.columns, "log_index")
    answers = merged.answers.with_columns(column.gather(merged.answers["row"]) for column in other_columns).drop("row")
    answer_of_row = pl.repeat(None, rows.height, dtype=pl.Int64, eager=True)
    answer_of_row = answer_of_row.scatter(kept_rows["row"], merged.answer_of_row).gather(first_row)
    offsets = np.cumsum([0, *map(len, frames)])
    answer_indices = [answer_of_row.slice(offset, len(frame)) for offset, frame in zip(offsets, frames, strict=False)]
    return CombinedLog(answers, answer_indices, dict(+dropped), merged.decisions)


def _align_times(logs: Sequence[Log], origins: Sequence[object]) -> list[pl.Series]:
    """Each log's times on one scale. All are null if some log has answers and no times."""
    times = [log.answers["time"] for log in logs]
    timed_indices = [index for index, values in enumerate(times) if values.count()]
    if any(log.answers["correct"].count() and index not in timed_indices for index, log in enumerate(logs)):
        timed_indices = []
    aligned = {}
    for index in timed_indices:
        instants = convert_to_instants(times[index])
        if instants is None and "+" in logs[index].conventions.columns["time"]:  # these are ranks within one log
            raise KnowtraceError(
                f"{origins[index]}: the order by {logs[index].conventions.columns['time']} cannot be compared between "
                "logs. Name one time column with --columns time=NAME, or order the logs as given with --columns time="
            )
        aligned[index] = times[index] if instants is None else instants
    origins_by_kind = {values.dtype.is_numeric(): origins[index] for index, values in aligned.items()}
    if len(origins_by_kind) > 1:
        raise KnowtraceError(
            f"{origins_by_kind[False]} has dates, but {origins_by_kind[True]} has numbers of an unknown unit, so their "
            "times cannot be compared. Add --time-unit UNIT, or order the logs as given with --columns time="
        )
    dtype = next((values.dtype for values in aligned.values()), pl.Int64)
    return [aligned.get(index, pl.repeat(None, len(x), dtype=dtype, eager=True)) for index, x in enumerate(times)]


def _match_overlapping_rows(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """`rows`, and for each row the first row of any log with the same student, item and time.

    Where times are coarse, one log's k-th such row matches another log's k-th, so that retries stay apart. The match
    does not read `correct`. The first row takes the last log's value, which may be a regrade.
    """
    keys = ["student", "item", "time"]
    candidates = rows.select("row", "log_index", "student", "time", "correct", item=ITEM).drop_nulls()
    candidates = candidates.filter(pl.struct(keys).hash().is_duplicated())
    candidates = candidates.with_columns(occurrence=pl.col("row").cum_count().over("log_index", *keys))
    matches = candidates.select(
        "row",
        first_row=pl.col("row").first().over(*keys, "occurrence"),
        correct=pl.col("correct").last().over(*keys, "occurrence"),
    )
    return (
        rows.with_columns(rows["correct"].clone().scatter(matches["row"], matches["correct"])),
        rows["row"].clone().scatter(matches["row"], matches["first_row"]),
    )


def _raise_on_untimed_overlap(rows: pl.DataFrame, origins: Sequence[object]) -> None:
    """Two logs overlap if most of their common students open one log with a block of answers that the other has."""
    answers = rows.drop_nulls("correct").select("log_index", "student", key=pl.struct(ITEM, "correct").hash())
    answers = answers.sort("log_index", "student", maintain_order=True).with_columns(
        run=pl.struct("log_index", "student").rle_id()
    )
    block = [pl.col("key").shift(-offset).alias(f"key_{offset}") for offset in range(OVERLAP_BLOCK_LENGTH)]
    blocks = answers.select(
        "log_index",
        "student",
        block=pl.struct(block).hash(),
        is_opening=pl.col("run").is_first_distinct(),
        is_complete=pl.col("run") == pl.col("run").shift(1 - OVERLAP_BLOCK_LENGTH),
    ).filter("is_complete")
    openings, is_other_log = blocks.filter("is_opening"), pl.col("log_index") != pl.col("log_index_right")

    def count_students(others: pl.DataFrame, *keys: str) -> dict[tuple[int, int], int]:
        pairs = openings.join(others, keys).filter(is_other_log).group_by("log_index", "log_index_right")
        return {(first, second): count for first, second, count in pairs.agg(pl.col("student").n_unique()).rows()}

    common_counts = count_students(openings, "student")
    for pair, count in sorted(count_students(blocks, "student", "block").items()):
        if 2 * count > common_counts[pair]:
            raise KnowtraceError(
                f"{origins[pair[0]]} repeats answers of {origins[pair[1]]}, for {count:,} of {common_counts[pair]:,} "
                "students, and a repeated answer would leak. Without times the overlap cannot be matched: remove it "
                "from one log, or name a time column with --columns time=NAME\nIf they are retries, add --copies none"
            )


def _exclude_multiplicity_rules(
    options: LogParseOptions, training: Conventions | None
) -> tuple[LogParseOptions, Conventions | None]:
    """Each log has already been divided by the rules `Nx`. A second division would merge real retries."""
    if options.copies:
        rules = ["certain" if name.endswith("x") else name for name in options.copies.split(",")]
        options = options.model_copy(update={"copies": ",".join(rules)})
    if training:
        decisions = {name: is_copy for name, is_copy in training.copy_rules.items() if not name.endswith("x")}
        training = training.model_copy(update={"copy_rules": decisions | {MULTIPLIED: False}})
    return options, training
