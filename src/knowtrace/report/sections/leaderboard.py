"""The main table, with every model on every dataset, and its rankings."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf

import numpy as np

from knowtrace.report import cells
from knowtrace.report.captions import QUESTIONS_NOTE, SECONDS_NOTE, join_sentences, make_caption
from knowtrace.report.document import Block, Heading, Paragraph, Table
from knowtrace.report.entries import Entry, group_by_dataset, group_entries, select_rankable, select_trained
from knowtrace.report.figures import comparison
from knowtrace.report.paired import compare_with_best, group_comparable
from knowtrace.report.reading import Results
from knowtrace.report.subjects import ModelInfo

SIGNIFICANCE_MARKS = {0.001: "***", 0.01: "**", 0.05: "*"}
TUNING_FOLD = 1
LEADERBOARD_NOTE = (
    "In order of each model's effect in a least-squares fit of AUC = model + dataset. "
    "In parentheses: the 95% interval over students. "
    "*, ** and ***: differs from the best at p < 0.05, 0.01 and 0.001, in a paired test with Holm's correction. "
    "Seconds: the range over datasets of the processor time, or on a GPU the wall time, to train the first fold."
)


def make_blocks(results: Results) -> Iterator[Block]:
    entries, folds = results.select_section("main"), results.params.train.folds
    yield Heading(2, "AUC")
    yield make_main_table(results)
    if not (trained := select_trained(entries)):
        return
    first_fold_entries = [entry.select_folds(folds[:1]) for entry in entries]
    yield Heading(2, "Leaderboard")
    yield _make_leaderboard("leaderboard", entries)
    yield comparison.draw_intervals(select_rankable(entries), "intervals")
    yield comparison.draw_calibration(select_rankable(entries))
    yield comparison.draw_auc_against_time(select_trained(first_fold_entries))
    if len(select_rankable(entries)) < len(trained):
        yield Heading(3, f"Every model on fold {folds[0]}")
        yield _make_leaderboard("leaderboard-first-fold", first_fold_entries)
        yield comparison.draw_intervals(select_trained(first_fold_entries), "intervals-first-fold")
    # In a split by time, the validation answers of fold 1 precede the test answers of every fold.
    if len(folds) > 1 and TUNING_FOLD in folds and results.params.split.by == "student":
        yield Heading(3, "Fold 1 alone")
        yield Paragraph(
            "Settings are chosen on fold 1's validation students, who are test students of other folds. "
            "Fold 1's own test students influenced no choice."
        )
        yield _make_auc_table("auc-fold-1", [entry.select_folds([TUNING_FOLD]) for entry in entries])


def make_main_table(results: Results) -> Table:
    table = _make_auc_table("auc", results.select_section("main"))
    split_note = "Each fold tests a later period." * (results.params.split.by == "time")
    return replace(table, caption=join_sentences(table.caption, split_note))


def _make_auc_table(name: str, entries: list[Entry]) -> Table:
    header, rows = cells.pivot_cells(cells.make_auc_cells(entries), "model", cells.get_model_header)
    return Table(name, header, rows, join_sentences(make_caption(entries), QUESTIONS_NOTE))


def _make_leaderboard(name: str, entries: list[Entry]) -> Table:
    """An entry with fewer folds than others on its dataset gets no AUC here, and does not affect the row order."""
    rankable = select_rankable(entries)
    comparisons = {
        entry: versus_best
        for group in group_comparable(entries)
        for entry, versus_best in compare_with_best(group).items()
        if entry in rankable
    }

    effects = _fit_model_effects(rankable)

    def format_value(entry: Entry) -> str:
        if entry not in comparisons:
            return f"fold {cells.join_distinct(entry.folds)} only"
        p_value = versus_best.holm_p_value if (versus_best := comparisons[entry]) else 1
        return f"{entry.auc:.4f}" + next((mark for level, mark in SIGNIFICANCE_MARKS.items() if p_value < level), "")

    by_model = sorted(
        group_entries(entries, lambda entry: entry.model).values(), key=lambda row: -effects.get(row[0].model, -inf)
    )
    ordered = [entry for model_entries in by_model for entry in model_entries]
    table_cells = cells.make_cells(ordered, {entry: entry.auc for entry in rankable}, format_value)
    for entry in rankable:
        table_cells[entry] = cells.add_detail(table_cells[entry], "{:.3f}–{:.3f}".format(*entry.auc_interval))
    header, rows = cells.pivot_cells(table_cells, "model", cells.get_model_header, cells.label_short_columns(entries))
    for row, model_entries in zip(rows, by_model, strict=True):
        row.insert(1, _format_seconds_range(model_entries))
    shown = [entry for entry in entries if entry in rankable or not entry.is_trained]
    unranked_note = "Entries with fewer folds are ranked in the next table." * (len(shown) < len(entries))
    caption = join_sentences(
        LEADERBOARD_NOTE, SECONDS_NOTE, unranked_note, make_caption(shown, shows_sd=False), QUESTIONS_NOTE
    )
    return Table(name, [header[0], "seconds", *header[1:]], rows, caption)


def _fit_model_effects(entries: list[Entry]) -> dict[ModelInfo, float]:
    """A mean gap to the best would favour a model that ran only on datasets where all gaps are small."""
    models, datasets = list(group_entries(entries, lambda entry: entry.model)), list(group_by_dataset(entries))
    design = [[x == entry.model for x in models] + [x == entry.dataset for x in datasets] for entry in entries]
    effects = np.linalg.lstsq(np.array(design, float), np.array([entry.auc for entry in entries]))[0]
    return dict(zip(models, effects.round(10).tolist(), strict=False))


def _format_seconds_range(entries: list[Entry]) -> str:
    seconds = sorted(entry.seconds for entry in select_trained(entries))
    extremes = (f"{value:.{int(value < 10)}f}" for value in seconds[:1] + seconds[-1:])
    return "–".join(dict.fromkeys(extremes)) or cells.format_status(entries[0])
