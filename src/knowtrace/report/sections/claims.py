"""Which of the papers' claims hold under the protocol, given the variance over students and over seeds."""

from collections.abc import Iterator
from dataclasses import dataclass

from knowtrace.report import cells
from knowtrace.report.captions import EPOCH_LIMIT_NOTE, cite_entries, describe_provenance, join_sentences
from knowtrace.report.document import Block, Cell, Heading, Paragraph, Table
from knowtrace.report.entries import Entry, select_trained
from knowtrace.report.paired import Difference, compute_difference
from knowtrace.report.published import Claim, load_publications
from knowtrace.report.reading import Results
from knowtrace.report.seeds import SeedSpread, estimate_seed_sd, find_seed_spreads

HOLDS, WITHIN_NOISE, REVERSED, NEEDS_SEEDS = "holds", "is within noise", "is reversed", "needs more seeds to judge"
METHOD_NOTE = (
    "The gain in test AUC from the component, in the ablation tables. A claim holds if the paired 95% interval lies "
    "above zero and the gain exceeds the seed noise. That is 2 × sd × √(2 / n), where n is the number of folds times "
    "seeds, and sd is the model's standard deviation over seeds on that dataset, or else its largest on another."
)


@dataclass(frozen=True)
class ClaimTest:
    """One claim on one dataset."""

    with_part: Entry
    without: Entry
    gain: Difference
    seed_noise: float | None  # two standard deviations of a gain that is due to seeds alone

    @property
    def verdict(self) -> str:
        if self.gain.low <= 0 <= self.gain.high:
            return WITHIN_NOISE
        if self.seed_noise is None:
            return NEEDS_SEEDS
        if abs(self.gain.mean) <= self.seed_noise:
            return WITHIN_NOISE
        return HOLDS if self.gain.mean > 0 else REVERSED


def make_blocks(results: Results) -> Iterator[Block]:
    spreads = find_seed_spreads(results)
    tests_by_claim = {
        claim.claim: tests
        for claim in load_publications().claims
        if (tests := list(_test_claim(results, claim, spreads)))
    }
    if not tests_by_claim:
        return
    yield Heading(2, "Do the papers' claims hold without leaks?")
    for claim, tests in tests_by_claim.items():
        datasets_by_verdict: dict[str, list[str]] = {}
        for test in tests:
            datasets_by_verdict.setdefault(test.verdict, []).append(test.without.dataset.label)
        verdicts = (f"{verdict} on {', '.join(datasets)}" for verdict, datasets in datasets_by_verdict.items())
        yield Paragraph(f"“{claim}” {'; '.join(verdicts)}.")
    entries = [entry for tests in tests_by_claim.values() for test in tests for entry in (test.with_part, test.without)]
    yield Table(
        "claims",
        ["claim", "dataset", "published gain", "measured gain", "95% interval", "seed noise", "folds", "verdict"],
        [[claim, *_format_test(test)] for claim, tests in tests_by_claim.items() for test in tests],
        join_sentences(
            METHOD_NOTE,
            describe_provenance(entries),
            EPOCH_LIMIT_NOTE * any(entry.hit_epoch_limit for entry in entries),
            cite_entries(entries),
        ),
    )


def _test_claim(results: Results, claim: Claim, spreads: list[SeedSpread]) -> Iterator[ClaimTest]:
    entries = {
        (entry.dataset.id, entry.row.variant): entry
        for entry in select_trained(results.select_section("ablation"))
        if (entry.model.id, entry.row.table, entry.row.split) == (claim.model, claim.table, "test")
    }
    for dataset in results.params.train.datasets:
        with_part, without = entries.get((dataset, claim.with_part)), entries.get((dataset, claim.without))
        if with_part and without and {*with_part.folds} & {*without.folds}:
            gain, seed_sd = compute_difference(with_part, without), estimate_seed_sd(spreads, with_part)
            relative_variance = (1 / len(with_part.seeds) + 1 / len(without.seeds)) / gain.fold_count
            yield ClaimTest(with_part, without, gain, None if seed_sd is None else 2 * seed_sd * relative_variance**0.5)


def _format_test(test: ClaimTest) -> list[Cell | str]:
    published_gain = "none"
    if (with_part := test.with_part.published) and (without := test.without.published):
        marks = cells.get_published_marks([with_part, without], test.without)
        published_gain = f"{with_part.auc - without.auc:+z.4f}{marks}"
    hit_epoch_limit = test.with_part.hit_epoch_limit or test.without.hit_epoch_limit
    return [
        test.without.dataset.cell,
        published_gain,
        f"{test.gain.mean:+z.4f}" + cells.EPOCH_LIMIT_MARK * hit_epoch_limit,
        cells.format_interval(test.gain.low, test.gain.high, "+"),
        "not measured" if test.seed_noise is None else f"{test.seed_noise:.4f}",
        str(test.gain.fold_count),
        test.verdict.removeprefix("is "),
    ]
