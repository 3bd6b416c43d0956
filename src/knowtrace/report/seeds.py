"""The spread of the test AUC over seeds, among the records whose cache keys differ only in seed and fold."""

from dataclasses import dataclass

import numpy as np

from knowtrace.experiments.cache_key import compute_key
from knowtrace.report.entries import Entry, group_entries, select_trained
from knowtrace.report.reading import Results


@dataclass(frozen=True)
class SeedSpread:
    entries: list[Entry]  # those with one configuration of one model on one dataset
    folds: list[int]  # the folds that have every seed
    aucs: np.ndarray  # [folds, seeds]

    @property
    def single_fold_sd(self) -> float:
        """The standard deviation over seeds of one fold's AUC, pooled over `folds`."""
        return float(self.aucs.var(axis=1, ddof=1).mean() ** 0.5)


def compute_configuration_key(entry: Entry) -> str:
    """The cache key of the entry's trainings, without seed and fold."""
    identity = entry.row.records[0].training
    return compute_key(identity.to_json() | {"fold": None, "settings": identity.settings | {"seed": None}})


def differ_only_in_seed(entries: list[Entry]) -> bool:
    """Whether `entries` are test AUCs of one configuration under different seeds."""
    if not all(entry.is_trained and entry.row.split == "test" for entry in entries):
        return False
    seed_lists = {tuple(entry.seeds) for entry in entries}
    return len(seed_lists) > 1 and len(set(map(compute_configuration_key, entries))) == 1


def find_seed_spreads(results: Results) -> list[SeedSpread]:
    """One for each configuration in the main table or an ablation that has several seeds on one fold."""
    trained = select_trained(results.select_section("main") + results.select_section("ablation"))
    tested, spreads = [entry for entry in trained if entry.row.split == "test"], []
    for entries in group_entries(tested, lambda entry: (entry.model, compute_configuration_key(entry))).values():
        aucs: dict[int, dict[int, float]] = {}  # by fold, then by seed
        for record in (record for entry in entries for record in entry.row.records):
            aucs.setdefault(record.fold, {})[record.seed] = record.get_scores("test").auc
        seeds = max(aucs.values(), key=len).keys()
        if len(seeds) > 1:
            folds = [fold for fold in aucs if aucs[fold].keys() == seeds]
            spreads.append(SeedSpread(entries, folds, np.array([[aucs[fold][s] for s in seeds] for fold in folds])))
    return spreads


def estimate_seed_sd(spreads: list[SeedSpread], entry: Entry) -> float | None:
    """The largest `single_fold_sd` of the entry's model: on the entry's dataset if measured there, or else on any."""
    of_model = [spread for spread in spreads if spread.entries[0].model == entry.model]
    on_dataset = [spread for spread in of_model if spread.entries[0].dataset == entry.dataset]
    return max((spread.single_fold_sd for spread in on_dataset or of_model), default=None)
