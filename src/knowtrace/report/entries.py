"""One cell of one table, and its aggregates over folds and seeds."""

from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from statistics import fmean
from typing import Literal

import numpy as np

from knowtrace.experiments.records import NOT_RECORDED, Scores, SubsetScore
from knowtrace.experiments.results import ResultRow, Status
from knowtrace.report.published import PublishedAUC
from knowtrace.report.subjects import DatasetInfo, ModelInfo

Section = Literal["main", "ablation", "analysis", "audit"]
Metric = Literal["auc", "log_loss", "accuracy", "ece"]
# None where the metric is undefined; NOT_RECORDED where a record predates it.
type OptionalScore = SubsetScore | Literal["not recorded"] | None

ORIGINAL_SLICES = ["first_ten", "unseen_questions", "first_attempts"]
SLICES = [*ORIGINAL_SLICES, "first_encounters", "rare_questions"]  # these two were added with `balanced_auc`


@dataclass(frozen=True, eq=False)
class Entry:
    """A result row in its context. The aggregates require `is_trained`."""

    section: Section
    dataset: DatasetInfo
    model: ModelInfo
    row: ResultRow
    uses_questions: bool = False
    lacks_times: bool = False
    published: PublishedAUC | None = None

    @property
    def is_trained(self) -> bool:
        return self.row.status == Status.TRAINED

    @cached_property
    def folds(self) -> list[int]:
        return list(dict.fromkeys(record.fold for record in self.row.records))

    @cached_property
    def seeds(self) -> list[int]:
        return list(dict.fromkeys(record.seed for record in self.row.records))

    @property
    def seconds(self) -> float:
        """The training time of the first fold and seed. Further folds are often added later, on another machine."""
        return self.row.records[0].seconds

    @property
    def hit_epoch_limit(self) -> bool:
        return any(record.hit_epoch_limit for record in self.row.records)

    @cached_property
    def scores(self) -> list[list[Scores]]:
        """[folds, seeds]"""
        records = {(record.fold, record.seed): record for record in self.row.records}
        return [[records[fold, seed].get_scores(self.row.split) for seed in self.seeds] for fold in self.folds]

    @property
    def answer_count(self) -> int:
        """Scored answers, summed over folds. Every seed scores the same ones."""
        return sum(by_seed[0].answers for by_seed in self.scores)

    @cached_property
    def auc(self) -> float:
        return self.compute_mean("auc")

    @property
    def fold_sd(self) -> float | None:
        """The standard deviation over folds of the mean AUC over seeds; None for one fold."""
        return float(self.get_values("auc").mean(1).std(ddof=1)) if len(self.folds) > 1 else None

    @property
    def seed_sd(self) -> float | None:
        """The standard deviation over seeds of the mean AUC over folds; None for one seed."""
        return float(self.get_values("auc").mean(0).std(ddof=1)) if len(self.seeds) > 1 else None

    @cached_property
    def replicates(self) -> np.ndarray:
        """[replicates]: `auc` under each bootstrap weighting of the students."""
        return np.mean([scores.auc_replicates for by_seed in self.scores for scores in by_seed], axis=0)

    @cached_property
    def auc_interval(self) -> tuple[float, float]:
        """The 95% percentile interval of `replicates`."""
        low, high = np.quantile(self.replicates, [0.025, 0.975])
        return float(low), float(high)

    def select_folds(self, folds: Collection[int]) -> Entry:
        records = [record for record in self.row.records if record.fold in folds]
        status = Status.NOT_RUN if self.is_trained and not records else self.row.status
        return replace(self, row=self.row.model_copy(update={"records": records, "status": status}))

    def get_values(self, metric: Metric) -> np.ndarray:
        """[folds, seeds]"""
        return np.array([list(map(attrgetter(metric), by_seed)) for by_seed in self.scores])

    def compute_mean(self, metric: Metric) -> float:
        return float(self.get_values(metric).mean())

    def compute_balanced_auc(self) -> OptionalScore:
        def get_score(scores: Scores) -> OptionalScore:
            if scores.balanced_auc == NOT_RECORDED:
                return NOT_RECORDED
            auc = scores.balanced_auc
            return SubsetScore(answers=scores.answers, auc=auc) if isinstance(auc, float) else None

        return self._aggregate(get_score)

    def compute_slice_auc(self, name: str) -> OptionalScore:
        """`name` is one of `SLICES`."""

        def get_score(scores: Scores) -> OptionalScore:
            if name not in ORIGINAL_SLICES and scores.balanced_auc == NOT_RECORDED:
                return NOT_RECORDED
            return scores.slices.get(name)

        return self._aggregate(get_score)

    def compute_multi_step_auc(self, observed_fraction: str) -> OptionalScore:
        """`observed_fraction` is a key of `Scores.multi_step`. None outside the main table, which alone is scored."""
        if self.section != "main":
            return None
        return self._aggregate(lambda scores: scores.multi_step.get(observed_fraction, NOT_RECORDED))

    def _aggregate(self, get_score: Callable[[Scores], OptionalScore]) -> OptionalScore:
        """The mean AUC and the total answer count of the folds where it is defined, if every record has it."""
        values = [get_score(scores) for by_seed in self.scores for scores in by_seed]
        if NOT_RECORDED in values:
            return NOT_RECORDED
        if not (defined := [value for value in values if isinstance(value, SubsetScore)]):
            return None
        answer_count = sum(value.answers for value in defined) // len(self.seeds)
        return SubsetScore(answers=answer_count, auc=fmean(value.auc for value in defined))


def select_trained(entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.is_trained]


def group_entries[K: Hashable](entries: Iterable[Entry], get_key: Callable[[Entry], K]) -> dict[K, list[Entry]]:
    """Groups and their members keep the order of `entries`."""
    groups: dict[K, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(get_key(entry), []).append(entry)
    return groups


def group_by_dataset(entries: Iterable[Entry]) -> dict[DatasetInfo, list[Entry]]:
    return group_entries(entries, lambda entry: entry.dataset)


def select_rankable(entries: Iterable[Entry]) -> list[Entry]:
    """The trained entries with the most folds on their dataset. Folds differ in difficulty, so no other is ranked."""
    return [
        entry
        for column in group_by_dataset(select_trained(entries)).values()
        for entry in column
        if len(entry.folds) == max(len(other.folds) for other in column)
    ]
