"""The main table under the per-question balanced AUC, and under multi-step-ahead prediction."""

from collections.abc import Callable, Iterator
from functools import partial

from knowtrace.experiments.records import NOT_RECORDED, SubsetScore
from knowtrace.report import cells
from knowtrace.report.captions import QUESTIONS_NOTE, join_sentences, make_caption
from knowtrace.report.document import Block, Heading, Paragraph, Table
from knowtrace.report.entries import Entry, OptionalScore, select_trained
from knowtrace.report.reading import Results

NOT_RECORDED_NOTE = f"{NOT_RECORDED}: trained before this metric was added or requested, and not retrained for it."


def make_blocks(results: Results) -> Iterator[Block]:
    entries = results.select_section("main")
    if any(isinstance(entry.compute_balanced_auc(), SubsetScore) for entry in select_trained(entries)):
        yield Heading(2, "Balanced AUC")
        yield Paragraph(
            "Each question's correct and incorrect answers have equal total weight, so predicting only a question's "
            "difficulty scores 0.5. On a dataset without question ids, skills take their place."
        )
        yield _make_table("auc-balanced", entries, Entry.compute_balanced_auc, "balanced AUC")
    if fractions := results.params.evaluation.get_multi_step_keys():
        yield Heading(2, "Multi-step-ahead prediction")
        yield Paragraph(
            "The model observes the first part of each history and predicts every later answer from that part alone "
            "(non-accumulative)."
        )
    for fraction in fractions:
        yield Heading(3, f"Multi-step-ahead AUC with {float(fraction) * 100:g}% of each history observed")
        compute_score = partial(Entry.compute_multi_step_auc, observed_fraction=fraction)
        yield _make_table(f"auc-multi-step-{fraction.replace('.', '_')}", entries, compute_score, "AUC")


def _make_table(name: str, entries: list[Entry], compute_score: Callable[[Entry], OptionalScore], metric: str) -> Table:
    scores = {entry: compute_score(entry) for entry in select_trained(entries)}
    aucs = {entry: score.auc for entry, score in scores.items() if isinstance(score, SubsetScore)}
    table_cells = cells.make_cells(entries, aucs, lambda entry: cells.format_optional_score(scores[entry]))
    caption = join_sentences(
        make_caption(entries, shows_sd=False, metric=metric),
        NOT_RECORDED_NOTE * (NOT_RECORDED in scores.values()),
        "n/a also stands for a metric that is undefined on the dataset." * (None in scores.values()),
        QUESTIONS_NOTE,
    )
    header, rows = cells.pivot_cells(table_cells, "model", cells.get_model_header, cells.label_short_columns(entries))
    return Table(name, header, rows, caption)
