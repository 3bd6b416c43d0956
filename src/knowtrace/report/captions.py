"""The captions of tables: how the values were computed, and what each mark means."""

from collections.abc import Iterable, Mapping

from knowtrace.data.sources import SIMULATED
from knowtrace.experiments.results import Status
from knowtrace.report import cells
from knowtrace.report.cells import join_distinct
from knowtrace.report.entries import Entry, select_rankable, select_trained
from knowtrace.report.published import PublishedAUC

QUESTIONS_NOTE = "(q): uses question ids, where the dataset has them."
SECONDS_NOTE = "Times are comparable only between trainings that ran on one kind of machine."
EPOCH_LIMIT_NOTE = f"{cells.EPOCH_LIMIT_MARK} Stopped by the epoch limit."
MISSING_INPUTS = {Status.NEEDS_QUESTIONS: "question ids", Status.NEEDS_TIMES: "times"}


def join_sentences(*sentences: str) -> str:
    """Empty and repeated `sentences` are omitted."""
    return " ".join(filter(None, dict.fromkeys(sentences)))


def make_caption(entries: list[Entry], shows_sd: bool = True, metric: str = "AUC", bold: str = "") -> str:
    """The caption of a table of `make_cells`. `shows_sd` is for cells from `format_auc`; `bold` says what is bold."""
    trained = select_trained(entries)
    if not trained:
        return join_sentences("Nothing here was run.", *_describe_inapplicable(entries))
    lacks_times = any(entry.lacks_times for entry in trained)
    has_unranked = len(select_rankable(trained)) < len(trained)
    return join_sentences(
        f"{'Test' if trained[0].row.split == 'test' else 'Validation'} {metric} {_describe_folds(trained, shows_sd)}.",
        _describe_seeds(trained, shows_sd),
        f"Bold: {bold or 'the best on each dataset'}.",
        f"{cells.FEWER_FOLDS_MARK} Has fewer folds than others on its dataset, and is not ranked." * has_unranked,
        EPOCH_LIMIT_NOTE * any(entry.hit_epoch_limit for entry in trained),
        f"({cells.NO_TIME}): the model uses times, and the dataset has none." * lacks_times,
        *_describe_inapplicable(entries),
        describe_provenance(entries),
    )


def describe_provenance(entries: list[Entry]) -> str:
    sources = [entry.dataset.source for entry in entries]
    devices = (f"{record.device} in {record.precision}" for entry in entries for record in entry.row.records)
    simulated = " Simulated students are not real ones." * (SIMULATED in sources)
    return f"Source: {join_distinct(sources)}. Trained on: {join_distinct(devices)}.{simulated}"


def cite_published(published: Mapping[Entry, PublishedAUC | None]) -> str:
    """The sources of the `published` AUCs of a table, and why a changed dataset has none."""
    locations: dict[str, set[str]] = {}  # by citation
    for auc in filter(None, published.values()):
        citation = f"{cells.SECOND_HAND_MARK} Second-hand: " * auc.second_hand + auc.citation
        locations.setdefault(citation, set()).add(auc.location)
    if not locations:
        return ""
    citations = ". ".join(f"{citation} ({join_distinct(where)})" for citation, where in locations.items())
    subsets = join_distinct(entry.dataset.label for entry, auc in published.items() if auc and entry.dataset.changes)
    omitted = join_distinct(entry.dataset.label for entry in published if not entry.dataset.is_comparable)
    return join_sentences(
        f"Published AUCs: {citations}.",
        subsets and f"{cells.OTHER_STUDENTS_MARK} Measured on other students than those of {subsets}.",
        omitted and f"No published AUC is comparable with {omitted}.",
    )


def cite_entries(entries: Iterable[Entry]) -> str:
    return cite_published({entry: entry.published for entry in entries})


def _describe_folds(entries: list[Entry], shows_sd: bool) -> str:
    fold_lists = " or ".join(sorted({join_distinct(entry.folds) for entry in entries if len(entry.folds) > 1}))
    single_folds = join_distinct(entry.folds[0] for entry in entries if len(entry.folds) == 1)
    if not fold_lists:
        return f"of one fold (fold {single_folds})"
    statistic, single_fold_cell = ("mean ± sd", "with no ± over folds") if shows_sd else ("the mean", "so marked")
    exception = f"; a value {single_fold_cell} is of fold {single_folds} alone" * bool(single_folds)
    return f"as {statistic} over folds {fold_lists}{exception}"


def _describe_seeds(entries: list[Entry], shows_sd: bool) -> str:
    seed_lists = " or ".join(sorted({join_distinct(entry.seeds) for entry in entries if len(entry.seeds) > 1}))
    if not seed_lists:
        return ""
    single = ", where an entry has several" * any(len(entry.seeds) == 1 for entry in entries)
    spread = " In square brackets: the sd over seeds of the mean over folds." * shows_sd
    return f"Each fold is averaged over seeds {seed_lists}{single}.{spread}"


def _describe_inapplicable(entries: list[Entry]) -> list[str]:
    inapplicable = [entry for entry in entries if entry.row.status in MISSING_INPUTS]
    missing_inputs = " or ".join(sorted({MISSING_INPUTS[entry.row.status] for entry in inapplicable}))
    return [
        missing_inputs and f"n/a: not applicable, as the model needs {missing_inputs}, which the dataset lacks.",
        *(entry.dataset.caveat for entry in inapplicable if entry.row.status == Status.NEEDS_QUESTIONS),
    ]
