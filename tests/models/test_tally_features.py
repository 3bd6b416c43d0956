"""`tally`'s pattern and time features against their definitions in docs/tally.md."""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from support import TIMED_CATALOGUE, add_random_times, build_model, make_batch, make_random_dataset

from knowtrace.models.tally import patterns
from knowtrace.models.tally.tables import Scaling

FIRST_PATTERN_COLUMN, FIRST_STATISTIC_COLUMN, FIRST_AVERAGE_COLUMN, FIRST_TIME_COLUMN = 61, 66, 102, 106


def list_histories(model, dataset):
    """Per student: the items, skills, answers, an average student's logits, and the unscaled features."""
    features = model.extractor.compute_for_dataset(dataset, model.get_tables()._replace(scaling=None))
    columns = dataset.question, dataset.joint_skill, dataset.correct, features[:, 0].astype(float), features
    return list(zip(*(np.split(column, dataset.starts[1:-1]) for column in columns), strict=True))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def estimate_ability(answers, logits):
    p = sigmoid(logits)
    return (answers - p).sum() / ((p * (1 - p)).sum() + 2)


def count_run(ids, t):
    return next((k for k in range(t) if ids[t - 1 - k] != ids[t]), t)


def list_patterns(items, skills, answers, logits, t):
    def get_earlier(values, lag, default=None):
        return values[t - lag] if lag <= t else default

    item, last_item, last_answer = items[t], get_earlier(items, 1), get_earlier(answers, 1, 0)
    retry_count, ability = count_run(items, t), estimate_ability(answers[:t], logits[:t])
    values = [
        item,
        (item, np.digitize(ability, [-0.3, 0.3])),
        (item, last_item),
        (item, last_item, last_answer),
        (item, last_item, get_earlier(items, 2)),
        (item, get_earlier(items, retry_count + 1)),
        (item, min(retry_count, 5)),
        (item, *(get_earlier(answers, lag, 0) for lag in (1, 2, 3))),
        (item, (1 + count_run(skills, t)).bit_length()),
        (item, (1 + t).bit_length()),
        (skills[t], get_earlier(skills, 1), last_answer),
        (last_item, skills[t] == get_earlier(skills, 1), last_answer),
    ]
    return list(enumerate(values))


def test_pattern_features_follow_their_definitions():
    model, training = build_model("tally", trees=0), make_random_dataset([25] * 12)
    model.prepare(training)
    observations, all_abilities = defaultdict(list), []
    for items, skills, answers, logits, _ in list_histories(model, training):
        for t in range(len(items)):
            all_abilities.append(ability := estimate_ability(np.delete(answers, t), np.delete(logits, t)))
            for pattern in list_patterns(items, skills, answers, logits, t):
                observations[pattern].append((answers[t], sigmoid(logits[t] + ability), ability))

    def compute_statistics(pattern):
        a, p, ability = np.array(observations[pattern]).reshape(-1, 3).T
        mean_ability = (ability - np.mean(all_abilities)).sum() / (len(a) + 4)
        return [(a - p).sum() / ((p * (1 - p)).sum() + 4), math.log1p(len(a)), mean_ability]

    for items, skills, answers, logits, features in list_histories(model, make_random_dataset([60, 3], seed=1)):
        residuals, averages = np.append([0, 0], answers - sigmoid(logits)), np.zeros(4)
        for t in range(len(items)):
            statistics = np.array([compute_statistics(x) for x in list_patterns(items, skills, answers, logits, t)])
            runs = np.log1p([count_run(items, t), count_run(skills, t)])
            expected = [residuals[t + 1], residuals[t], logits[t - 1] * (t > 0), *runs, *statistics.ravel(), *averages]
            np.testing.assert_allclose(features[t, FIRST_PATTERN_COLUMN:], expected, atol=1e-5)
            rates = np.maximum([0.02, 0.02, 0.2, 0.2], 1 / (t + 2))
            averages += rates * (statistics[[0, 2, 0, 2], [2, 2, 1, 1]] - averages)


def test_time_features_follow_their_definitions():
    model, dataset = build_model("tally", TIMED_CATALOGUE), add_random_times(make_random_dataset([40]))
    ((items, skills, *_, features),) = list_histories(model, dataset)
    gap, hidden_gap, duration = (dataset.features[name].astype(float) for name in ("gap", "hidden_gap", "duration"))
    answer_times = np.cumsum(gap + hidden_gap)
    for t in range(1, 40):
        expected = []
        for values, bound in ((gap + hidden_gap, 1800), (duration, math.inf)):
            logs = np.log1p(np.minimum(values[:t], bound))[::-1]
            expected += [math.log1p(values[t - 1]), *(logs @ (x * (1 - x) ** np.arange(t)) for x in (0.3, 0.05))]
        for ids in (0 * items, skills, items):
            earlier_times = answer_times[:t][ids[:t] == ids[t]]
            expected.append(math.log1p(answer_times[t - 1] + gap[t] - earlier_times[-1]) if len(earlier_times) else 0)
        np.testing.assert_allclose(features[t, FIRST_TIME_COLUMN:][[*range(6), 6, 8, 10]], expected, atol=1e-4)


def test_some_training_students_have_no_times_and_some_answers_no_ordered_patterns():
    model = build_model("tally", TIMED_CATALOGUE, trees=0, standardise=False)
    dataset = add_random_times(make_random_dataset([20] * 300))
    fixed_order = np.tile(np.arange(20) % 6, 300)
    model.prepare(replace(dataset, question=fixed_order, joint_skill=fixed_order))
    features = model.training_features.numpy()
    assert (~features[:, FIRST_TIME_COLUMN:].reshape(300, -1).any(1)).mean() == pytest.approx(0.1, abs=0.04)
    is_unseen = features[:, FIRST_STATISTIC_COLUMN + patterns.LOG_COUNT : FIRST_AVERAGE_COLUMN : 3] == 0
    assert not is_unseen[:, patterns.ITEM_PATTERN].any()
    assert is_unseen[:, patterns.PAIR_PATTERN].mean() == pytest.approx(0.03, abs=0.01)


def test_a_table_over_its_size_limit_keeps_the_most_common_patterns(monkeypatch):
    dataset, model = make_random_dataset([25] * 12), build_model("tally", trees=0)
    model.prepare(dataset)
    full_table = model.patterns.arrays
    monkeypatch.setattr(patterns, "MAX_TABLE_SIZE", 100)
    model.prepare(dataset)
    is_kept, log_counts = np.isin(full_table.keys, model.patterns.arrays.keys), full_table.statistics[:, 1]
    assert 50 < is_kept.sum() <= 100
    assert log_counts[is_kept].min() > log_counts[~is_kept].max()


def test_scaling_keeps_the_logit_ignores_a_constant_and_bounds_an_outlier():
    features = np.random.default_rng(0).normal([1, 50, 0.1], [2, 10, 0], (5000, 3)).astype(np.float32)
    scaling, new_rows = Scaling.fit(features), np.array([[3, 60, 9], [-1, 1e6, 9]], np.float32)
    scaling.apply(new_rows)
    np.testing.assert_allclose(new_rows, [[3, 1, 0], [-1, 8, 0]], atol=0.05)


@torch.no_grad()
def test_loading_weights_replaces_the_tables_of_both_forms():
    trained, loaded = build_model("tally").eval(), build_model("tally").eval()
    trained.prepare(make_random_dataset([25] * 12))
    batch = make_batch(make_random_dataset([9], seed=1))
    loaded.init_state(1)
    loaded.load_state_dict(safetensors.torch.load(safetensors.torch.save(trained.export_weights())))
    assert torch.equal(loaded(batch), trained(batch))
    assert torch.equal(*(model.predict_next(model.init_state(1), batch) for model in (loaded, trained)))
    with pytest.raises(RuntimeError, match=r"patterns\.keys"):
        loaded.load_state_dict({name: x for name, x in trained.state_dict().items() if name != "patterns.keys"})
