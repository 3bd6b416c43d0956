import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from report_support import DATASET, make_record, make_row, score_logits, score_signal
from scipy import stats
from support import make_random_dataset

from knowtrace.evaluation.scores import compute_slice_masks
from knowtrace.report.entries import Entry
from knowtrace.report.paired import apply_holm_correction, compare_with_best, compute_difference
from knowtrace.report.subjects import DatasetInfo, ModelInfo


def make_entry(*scores_by_seed):
    records = [make_record(seed=seed, scores=scores) for seed, scores in enumerate(scores_by_seed)]
    return Entry("main", DatasetInfo("toy", "toy", "own"), ModelInfo("toy", "toy"), make_row(records))


def make_scores(auc, deviations):
    return score_signal(1, 1.0) | {"auc": float(auc), "auc_replicates": (auc + deviations).tolist()}


def test_holm_correction():
    assert apply_holm_correction(np.array([0.04, 0.01, 0.03, 0.6])) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert apply_holm_correction(np.array([0.7, 0.8])).tolist() == [1, 1]


def test_pairing_detects_a_difference_between_overlapping_intervals():
    logits = DATASET.correct + np.random.default_rng(1).normal(size=1800)
    worse, best, twin = (make_entry(score_logits(logits - shift * DATASET.correct)) for shift in (0.03, 0, 0))
    comparisons = compare_with_best([worse, best, twin])
    assert (list(comparisons), comparisons[best]) == ([best, twin, worse], None)
    tie, deficit = comparisons[twin].difference, comparisons[worse].difference
    assert (tie.mean, tie.low, tie.high, tie.p_value) == pytest.approx((0, 0, 0, 1), abs=1e-9)
    assert worse.auc_interval[1] > best.auc
    assert deficit.low < deficit.mean < deficit.high < 0
    assert comparisons[worse].holm_p_value == 2 * deficit.p_value < 0.001


def test_equally_good_models_rarely_differ():
    dataset, random = make_random_dataset([10] * 60), np.random.default_rng(2)
    entries = [make_entry(score_logits(dataset.correct + random.normal(size=600), dataset)) for _ in range(80)]
    p_values = np.array([compute_difference(*pair).p_value for pair in zip(entries[::2], entries[1::2], strict=True)])
    assert (p_values < 0.05).sum() <= 5
    assert 12 <= (p_values < 0.5).sum() <= 28


@given(seed_counts=st.tuples(st.integers(1, 4), st.integers(1, 4)), random_seed=st.integers(0, 1000))
def test_an_interval_excludes_zero_exactly_if_p_is_below_5_percent(seed_counts, random_seed):
    """The replicates are skewed and biased, where a percentile interval disagrees with a normal p-value."""
    random = np.random.default_rng(random_seed)
    first, second = (
        [(0.75 + random.normal(0, 0.002), random.exponential(0.003, 400)) for _ in range(count)]
        for count in seed_counts
    )
    reference = make_entry(*(make_scores(*seed) for seed in second))

    def compute_shifted_difference(shift):
        return compute_difference(make_entry(*(make_scores(auc + shift, noise) for auc, noise in first)), reference)

    unshifted = compute_shifted_difference(0)
    for bound in (unshifted.low, unshifted.high):
        assert compute_shifted_difference(-bound).p_value == pytest.approx(0.05)
        for difference in (compute_shifted_difference(offset - bound) for offset in (-1e-5, 1e-5)):
            assert (difference.low > 0 or difference.high < 0) == (difference.p_value < 0.05)


def test_without_bootstrap_variance_several_seeds_give_welchs_test():
    samples = [0.751, 0.756, 0.749], [0.741, 0.747, 0.746, 0.738]
    difference = compute_difference(*(make_entry(*(make_scores(x, np.zeros(400)) for x in aucs)) for aucs in samples))
    expected = stats.ttest_ind(*samples, equal_var=False)
    assert (difference.low, difference.high) == pytest.approx(expected.confidence_interval())
    assert (difference.p_value, difference.fold_count) == (pytest.approx(expected.pvalue), 1)


def test_slices():
    dataset = make_random_dataset([3, 12])
    dataset.question[:] = [1, 2, 2, 2, 2, 5, *[1] * 9]
    masks = compute_slice_masks(dataset, dataset.select_students(np.array([0])))
    expected = {"first_ten": list(range(13)), "unseen_questions": [5], "first_attempts": [0, 1, 3, 5, 6]}
    assert {name: np.flatnonzero(masks[name]).tolist() for name in expected} == expected
