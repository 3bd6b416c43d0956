"""Paired differences between entries, on the same folds and the same bootstrap weights."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from knowtrace.report.entries import Entry, group_entries, select_rankable, select_trained

SIGNIFICANCE_LEVEL = 0.05
MIN_STANDARD_ERROR = 1e-12  # identical entries have none
NORMAL_DEGREES_OF_FREEDOM = 1e9  # where Student's t is the normal distribution


@dataclass(frozen=True)
class Difference:
    """One entry's AUC minus another's. The 95% interval excludes zero exactly if `p_value` is below 0.05."""

    mean: float
    low: float
    high: float
    p_value: float  # two-sided, and not corrected for multiple comparisons
    fold_count: int


@dataclass(frozen=True)
class Comparison:
    """An entry against the best of its table."""

    difference: Difference
    holm_p_value: float


def compute_difference(entry: Entry, other: Entry) -> Difference:
    """A t test over the folds that both entries have, each averaged over its seeds.

    The variance is that of the paired bootstrap replicates, plus, for an entry with several seeds, the variance of its
    mean over seeds. The degrees of freedom are Welch and Satterthwaite's, taking the bootstrap variance as known.
    """
    entry, other = entry.select_folds(other.folds), other.select_folds(entry.folds)
    mean = entry.auc - other.auc
    seed_variances = [(side.seed_sd**2 / len(side.seeds), len(side.seeds)) for side in (entry, other) if side.seed_sd]
    variance = (entry.replicates - other.replicates).var(ddof=1) + sum(term for term, _ in seed_variances)
    variance = max(float(variance), MIN_STANDARD_ERROR**2)
    inverse_degrees = sum((term / variance) ** 2 / (seed_count - 1) for term, seed_count in seed_variances)
    degrees_of_freedom = 1 / max(inverse_degrees, 1 / NORMAL_DEGREES_OF_FREEDOM)
    margin = float(stdtrit(degrees_of_freedom, 1 - SIGNIFICANCE_LEVEL / 2)) * variance**0.5
    p_value = float(2 * stdtr(degrees_of_freedom, -abs(mean) / variance**0.5))
    return Difference(mean, mean - margin, mean + margin, p_value, len(entry.folds))


def apply_holm_correction(p_values: np.ndarray) -> np.ndarray:
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)


def compare_with_best(entries: list[Entry]) -> dict[Entry, Comparison | None]:
    """`entries` is one of `group_comparable`'s groups. The best comes first, with None.

    The others follow in descending order, and those that have fewer folds than the best come last.
    """
    rankable = select_rankable(entries)
    best = max(rankable, key=lambda entry: entry.auc)
    differences = {entry: compute_difference(entry, best) for entry in entries if entry is not best}
    others = sorted(differences, key=lambda entry: (entry not in rankable, -differences[entry].mean))
    holm_p_values = apply_holm_correction(np.array([differences[entry].p_value for entry in others])).tolist()
    return {best: None} | {
        entry: Comparison(differences[entry], p_value) for entry, p_value in zip(others, holm_p_values, strict=True)
    }


def group_comparable(entries: Iterable[Entry]) -> list[list[Entry]]:
    """The trained `entries`, in groups that share a table, a dataset, a split and their first fold."""

    def get_key(entry: Entry) -> tuple[object, ...]:
        table_owner = entry.model if entry.section == "ablation" else None
        return entry.section, table_owner, entry.row.table, entry.dataset, entry.row.split, entry.folds[0]

    return list(group_entries(select_trained(entries), get_key).values())
