"""Formatting entries as table cells."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from knowtrace.experiments.records import SubsetScore
from knowtrace.experiments.results import Status
from knowtrace.report.document import Cell
from knowtrace.report.entries import Entry, OptionalScore, group_by_dataset, select_rankable, select_trained
from knowtrace.report.published import PublishedAUC

NOT_RUN, NOT_APPLICABLE, NO_TIME = "not run", "n/a", "no time"
EPOCH_LIMIT_MARK, FEWER_FOLDS_MARK, SECOND_HAND_MARK, OTHER_STUDENTS_MARK = "†", "‡", "ˢ", "§"

GetHeader = Callable[[Entry], Cell | str]


def get_dataset_header(entry: Entry) -> Cell:
    return entry.dataset.cell


def get_model_header(entry: Entry) -> Cell:
    return replace(entry.model.cell, detail="q" * entry.uses_questions)


def label_short_columns(entries: list[Entry]) -> GetHeader:
    """Dataset headers for cells without ±: a dataset that has fewer folds than another lists its folds."""
    folds = {entry.dataset: entry.folds for entry in select_rankable(entries)}
    max_fold_count = max(map(len, folds.values()), default=0)

    def get_header(entry: Entry) -> Cell:
        column_folds = folds.get(entry.dataset, [])
        is_short = 0 < len(column_folds) < max_fold_count
        return add_detail(entry.dataset.cell, f"fold {join_distinct(column_folds)}" * is_short)

    return get_header


def pivot_cells(
    cells: Mapping[Entry, Cell],
    corner: Cell | str,
    get_row_header: GetHeader,
    get_column_header: GetHeader = get_dataset_header,
) -> tuple[list[Cell | str], list[list[Cell | str]]]:
    """The header and the rows of a table, in order of first appearance in `cells`."""
    by_position = {(get_row_header(entry), get_column_header(entry)): cell for entry, cell in cells.items()}
    rows, columns = (list(dict.fromkeys(headers)) for headers in zip(*by_position, strict=True))
    return [corner, *columns], [[row, *(by_position.get((row, column), NOT_RUN) for column in columns)] for row in rows]


def find_best(values: Mapping[Entry, float]) -> set[Entry]:
    """On each dataset, the rankable entries with the highest of `values` to four decimals."""
    best = set()
    for column in group_by_dataset(select_rankable(values)).values():
        highest = max(round(values[entry], 4) for entry in column)
        best |= {entry for entry in column if round(values[entry], 4) == highest}
    return best


def make_cells(
    entries: list[Entry], values: Mapping[Entry, float], format_value: Callable[[Entry], str]
) -> dict[Entry, Cell]:
    """A cell for each of `entries`, with its marks. The best of `values` on each dataset is bold."""
    rankable = select_rankable(entries)
    best = find_best({entry: value for entry, value in values.items() if entry in rankable})

    def make_cell(entry: Entry) -> Cell:
        if not entry.is_trained:
            return Cell(format_status(entry))
        marks = EPOCH_LIMIT_MARK * entry.hit_epoch_limit + FEWER_FOLDS_MARK * (entry not in rankable)
        return Cell(format_value(entry) + marks * (entry in values), NO_TIME * entry.lacks_times, bold=entry in best)

    return {entry: make_cell(entry) for entry in entries}


def make_auc_cells(entries: list[Entry], with_published: bool = False) -> dict[Entry, Cell]:
    """`with_published` adds the published AUC as a detail, on the datasets that are comparable with the papers'."""
    cells = make_cells(entries, {entry: entry.auc for entry in select_trained(entries)}, format_auc)
    for entry, cell in cells.items():
        if with_published and entry.dataset.is_comparable and (entry.is_trained or entry.published):
            cells[entry] = add_detail(cell, format_published_auc(entry.published, entry))
    return cells


def add_detail(cell: Cell, detail: str) -> Cell:
    return replace(cell, detail="; ".join(filter(None, [detail, cell.detail])))


def format_status(entry: Entry) -> str:
    """For an entry that is not trained."""
    return NOT_RUN if entry.row.status == Status.NOT_RUN else NOT_APPLICABLE


def format_auc(entry: Entry) -> str:
    """The mean, then ± the standard deviation over folds, then [± that over seeds]."""
    over_folds = "" if entry.fold_sd is None else f" ± {entry.fold_sd:.4f}"
    over_seeds = "" if entry.seed_sd is None else f" [± {entry.seed_sd:.4f}]"
    return f"{entry.auc:.4f}{over_folds}{over_seeds}"


def format_published_auc(published: PublishedAUC | None, entry: Entry) -> str:
    if published is None:
        return "no source"
    value = f"about {published.auc}" if published.approximate else f"{published.auc:.4f}"
    return value + get_published_marks([published], entry)


def get_published_marks(published: Iterable[PublishedAUC], entry: Entry) -> str:
    is_second_hand = any(auc.second_hand for auc in published)
    return SECOND_HAND_MARK * is_second_hand + OTHER_STUDENTS_MARK * bool(entry.dataset.changes)


def format_optional_score(score: OptionalScore) -> str:
    return f"{score.auc:.4f}" if isinstance(score, SubsetScore) else score or NOT_APPLICABLE


def format_interval(low: float, high: float, sign: str = "") -> str:
    """`sign` is "+" for an interval of a difference."""
    return f"{low:{sign}z.4f} to {high:{sign}z.4f}"


def join_distinct[T: (int, str)](values: Iterable[T]) -> str:
    return ", ".join(map(str, sorted(set(values))))
