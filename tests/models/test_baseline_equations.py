"""Each baseline of docs/baselines.md against its equations, restated one step at a time for one student, in float64."""

import copy
import math
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from support import CATALOGUE, CPU, add_random_times, build_model, make_batch, make_random_dataset, perturb_weights
from torch import cat, logit, sigmoid, stack, tanh

from knowtrace.data.columns import DURATION, GAP, HIDDEN_GAP, split_time_gaps
from knowtrace.models.layers import history
from knowtrace.training.batches import BatchLoader

LENGTH = 37  # more than two blocks of queries
DAS3H_WINDOWS = 3600, 86400, 7 * 86400, 30 * 86400, math.inf


class Step(NamedTuple):
    q: int
    s: int
    a: int
    skills: list[int]
    asked_at: float | None  # the time as known before the answer
    answered_at: float | None
    duration: float | None


def list_steps(dataset):
    """The steps of a dataset of one student."""
    steps, time, features = [], 0.0, {name: values.tolist() for name, values in dataset.features.items()}
    for t, (q, s, a) in enumerate(np.stack([dataset.question, dataset.joint_skill, dataset.correct], 1).tolist()):
        asked_at = answered_at = None
        if GAP.name in features:
            asked_at = time + features[GAP.name][t]
            answered_at = time = asked_at + features[HIDDEN_GAP.name][t]
        skills = [skill for skill in CATALOGUE.members[s].tolist() if skill < CATALOGUE.skills]
        duration = features[DURATION.name][t] if DURATION.name in features else None
        steps.append(Step(q if dataset.catalogue.questions else None, s, a, skills, asked_at, answered_at, duration))
    return steps


def compute_bucket(x):
    return round(math.log2(1 + x))


def average_skills(table, step):
    return table.weight[step.skills].mean(0)


def run_lstm_before(module, inputs):
    """The state before each input."""
    (layer,) = module.layers
    return cat([torch.zeros(1, layer.hidden_size), layer(stack(inputs))[0][:-1]])


def compute_rekt(model, steps):
    written, logits = [{} for _ in model.initial], []
    for t, step in enumerate(steps):
        x = model.skill.weight[step.s]
        if step.q is not None:
            x = x + model.question.weight[step.q] + model.mu.weight[step.q] * model.variation.weight[step.s]
        y, reads = x + model.answer.weight[step.a], []
        for index, (key, states) in enumerate(zip(["global", step.s, step.q], written, strict=False)):
            h, last_step = states.get(key, (model.initial[index], 0))
            lag = 1 if key == "global" else min(t - last_step, model.settings.max_lag)
            r = h * sigmoid(model.forget.weight[index] @ cat([h, model.lag.weight[lag]]) + model.forget.bias[index, 0])
            states[key] = r + tanh(model.update.weight[index] @ cat([r, y]) + model.update.bias[index, 0]), t
            reads.append(r)
        logits.append(model.head[2](model.head[0](cat([*reads, x])).relu())[0])
    return logits


def compute_qikt_scores(model, steps):
    def split(v, a):
        return cat([0 * v, v] if a else [v, 0 * v])

    def run_head(head, x):
        for layer in head.hidden:
            x = layer(x).relu()
        return sigmoid(head.output(x))

    k = [average_skills(model.skills, step) for step in steps]
    u = [cat([model.question.weight[step.q], k[t]]) for t, step in enumerate(steps)]
    g = run_lstm_before(model.question_lstm, [split(u[t], step.a) for t, step in enumerate(steps)])
    h = run_lstm_before(model.skill_lstm, [split(k[t], step.a) for t, step in enumerate(steps)])
    scores = []
    for t, step in enumerate(steps):
        a = run_head(model.acquisition, g[t])[step.q]
        b = run_head(model.knowledge, h[t])[step.skills].mean()
        c = run_head(model.solving, cat([u[t], h[t]]))[step.skills].mean()
        scores.append(stack([a, b, c]))
    return stack(scores)


def compute_qikt(model, steps):
    return list(logit(compute_qikt_scores(model, steps), eps=1e-6).sum(1))


def compute_dimkt(model, steps):
    h, logits = model.initial[0], []
    for step in steps:
        d_s = model.skill_difficulty.weight[model.skill_levels[step.s]]
        d_q = model.question_difficulty.weight[model.question_levels[step.q]]
        e = model.answer.weight[step.a]
        x = model.input(cat([model.question.weight[step.q], average_skills(model.skills, step), d_s, d_q]))
        logits.append(x @ h)
        w2, w3 = model.difference(h - x).chunk(2)
        w4, w5 = model.gain(cat([sigmoid(w2) * tanh(w3), e])).chunk(2)
        gate = sigmoid(model.gate(cat([h, e, d_s, d_q])))
        h = gate * h + (1 - gate) * sigmoid(w4) * tanh(w5)
    return logits


def compute_lpkt(model, steps):
    rows, previous_learning, logits = [model.initial[0]] * CATALOGUE.skills, 0 * model.initial[0], []
    for t, step in enumerate(steps):
        rho = [1 if skill in step.skills else model.settings.gamma for skill in range(CATALOGUE.skills)]
        e, r = model.question.weight[step.q], sum(p * row for p, row in zip(rho, rows, strict=True)) / sum(rho)
        logits.append(logit(sigmoid(model.output(cat([e, r]))).mean()))
        m = [] if step.duration is None else [model.duration.weight[compute_bucket(step.duration)]]
        i = []
        if step.answered_at is not None:
            minutes = (step.answered_at - steps[max(t - 1, 0)].answered_at) // 60
            i = [model.interval.weight[compute_bucket(min(minutes, 43200))]]
        learning = model.learning(cat([e, *m, torch.full([model.settings.answer_embedding], float(step.a))]))
        w3, w2 = model.gain(cat([r, previous_learning, learning, *i])).chunk(2)
        g, previous_learning = sigmoid(w3) * (1 + tanh(w2)) / 2, learning
        rows = [p * g + sigmoid(model.forget(cat([row, g, *i]))) * row for p, row in zip(rho, rows, strict=True)]
    return logits


def compute_dkt_forget(model, steps):
    def compute_gap_bucket(t, earlier_steps):
        if not earlier_steps:
            return 0
        j = earlier_steps[-1]
        minutes = t - j if steps[t].asked_at is None else (steps[t].asked_at - steps[j].answered_at) / 60
        return 1 + compute_bucket(minutes)

    def integrate(v, c):
        return cat([v * (model.context.weight @ c), c])

    contexts = []
    for t, step in enumerate(steps):
        same_skill = [j for j in range(t) if steps[j].s == step.s]
        buckets = compute_gap_bucket(t, same_skill), compute_gap_bucket(t, range(t)), compute_bucket(len(same_skill))
        contexts.append(torch.eye(24)[list(buckets)].flatten())
    embeddings = [model.embedding.weight[step.s + CATALOGUE.joint_skills * step.a] for step in steps]
    h = run_lstm_before(model.lstm, list(map(integrate, embeddings, contexts)))
    return [model.output(integrate(h[t], contexts[t]))[step.s] for t, step in enumerate(steps)]


def attend_causally(attention, queries, values, transform_scores=lambda scores, head, i: scores):
    keys = attention.key(queries if attention.query is None else values).unflatten(1, (attention.heads, -1))
    queries = keys if attention.query is None else attention.query(queries).view_as(keys)
    values, outputs = attention.value(values).view_as(keys), torch.zeros_like(keys)
    for i in range(attention.strict, len(keys)):
        for head in range(attention.heads):
            visible = slice(i + 1 - attention.strict)
            scores = keys[visible, head] @ queries[i, head] / math.sqrt(keys.shape[2])
            outputs[i, head] = transform_scores(scores, head, i).softmax(0) @ values[visible, head]
    return attention.output(outputs.flatten(1))


def compute_folibikt(model, steps):
    def run_block(block, queries, values):
        def transform_scores(scores, head, i):
            distances = i - torch.arange(len(scores))
            scores = scores - 2 ** (-8 * (head + 1) / model.settings.heads) * distances
            if not model.settings.decay:
                return scores
            tail_sums = (1 - scores.softmax(0).cumsum(0)).clamp(min=0)
            rate = F.softplus(block.attention.theta[head])
            return scores * torch.exp(-rate * (distances * tail_sums).sqrt()).clamp(min=1e-5)

        n = block.norms[0](queries + attend_causally(block.attention, queries, values, transform_scores))
        return n if block.feed_forward is None else block.norms[1](n + block.feed_forward(n))

    x, y, network = [], [], model.network
    for step in steps:
        mu = 0 if step.q is None else model.mu.weight[step.q]
        x.append(average_skills(model.c, step) + mu * average_skills(model.d, step))
        y.append(x[-1] + model.g.weight[step.a] + mu * model.f.weight[step.a])
    encoded = run_block(network.question_encoder[0], stack(x), stack(x))
    retrieved = run_block(network.retriever[0], encoded, run_block(network.knowledge_encoder[0], stack(y), stack(y)))
    return list(network.head(cat([retrieved, stack(x)], 1))[:, 0])


def compute_saint(model, steps):
    positions = model.position.weight[: len(steps)]
    x = positions + stack([average_skills(model.skills, step) for step in steps])
    if steps[0].q is not None:
        x = x + model.question.weight[[step.q for step in steps]]
    y = positions + model.answer.weight[[2, *(step.a for step in steps[:-1])]]
    for layer in model.encoder:
        n = layer.input_norm(x)
        u = layer.output_norm(n + attend_causally(layer.attention, n, n))
        x = u + layer.feed_forward(u)
    for layer in model.decoder:
        n = layer.input_norm(y)
        u = n + attend_causally(layer.attention, n, n)
        v = layer.output_norm(u + attend_causally(layer.cross_attention, u, layer.encoded_norm(x)))
        y = v + layer.feed_forward(v)
    return list(model.output(y)[:, 0])


def compute_log_counts(steps):
    return [math.log1p(sum(step.a for step in steps)), math.log1p(len(steps))]


def make_design_matrix(model, steps):
    """One dense row per step, with the columns in the order of `SkillRegression.weight`."""
    features, rows = getattr(model.settings, "features", "das3h"), []
    for t, step in enumerate(steps):
        item, shared, per_skill = step.s if step.q is None else step.q, [], []
        if features == "best_lr":
            same_item = [other for other in steps[:t] if (other.s, other.q) == (step.s, step.q)]
            shared = compute_log_counts(same_item) + compute_log_counts(steps[:t])
        for skill in range(CATALOGUE.skills + 1):
            earlier = [other for other in steps[:t] if skill in other.skills]
            if features == "das3h":
                ages = [(step.asked_at - other.answered_at, other) for other in earlier]
                windows = [[other for age, other in ages if age < window] for window in DAS3H_WINDOWS]
                values = [value for window in windows for value in compute_log_counts(window)]
            elif features == "pfa_original":
                values = [sum(other.a == answer for other in earlier) for answer in (1, 0)]
            else:
                values = compute_log_counts(earlier)
            per_skill += [value * (skill in step.skills) for value in [1, *values]]
        item_count = CATALOGUE.joint_skills if step.q is None else CATALOGUE.questions
        items = [] if features.startswith("pfa") else [index == item for index in range(item_count)]
        rows.append([1, *shared, *per_skill, *items])
    return np.array(rows, dtype=np.float64)


def compute_regression(model, steps):
    return list(torch.from_numpy(make_design_matrix(model, steps)) @ model.regression.weight)


BASELINE_EQUATIONS = {
    "rekt": compute_rekt,
    "qikt": compute_qikt,
    "dimkt": compute_dimkt,
    "lpkt": compute_lpkt,
    "dkt_forget": compute_dkt_forget,
    "folibikt": compute_folibikt,
    "saint": compute_saint,
    "best_lr": compute_regression,
    "das3h": compute_regression,
}


def make_dataset(lengths, columns, seed=0):
    """A random dataset that has, of "questions", "times" and "durations", those in `columns`."""
    dataset = add_random_times(make_random_dataset(lengths, seed), seed)
    features = (GAP, HIDDEN_GAP) * ("times" in columns) + (DURATION,) * ("durations" in columns)
    catalogue = replace(dataset.catalogue, features=features)
    if "questions" not in columns:
        catalogue = replace(catalogue, questions=0, edges=catalogue.edges[:0])
        dataset = replace(dataset, question=0 * dataset.question)
    return dataset.from_columns(catalogue, dataset.starts, dataset.columns)


def run_in_float64(function, model, dataset):
    torch.set_default_dtype(torch.float64)
    try:
        return function(copy.deepcopy(model).double(), list_steps(dataset))
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("name", "settings", "columns"),
    [
        *((name, {}, "questions times durations") for name in BASELINE_EQUATIONS),
        *((name, {}, "") for name in ("rekt", "dkt_forget", "folibikt", "saint", "best_lr")),
        *(("lpkt", {"gamma": 0.2}, columns) for columns in ("questions", "questions times", "questions durations")),
        ("das3h", {}, "times"),
        ("rekt", {"max_lag": 5}, "questions"),
        ("qikt", {"head_layers": 2}, "questions"),
        ("folibikt", {"decay": False}, "questions"),
        ("best_lr", {"features": "pfa"}, "questions"),
        ("best_lr", {"features": "pfa_original"}, "questions"),
    ],
    ids=str,
)
@torch.no_grad()
def test_logits(name, settings, columns):
    dataset = make_dataset([LENGTH], columns)
    model = perturb_weights(build_model(name, dataset.catalogue, **settings))
    model.prepare(make_dataset([30] * 18, columns, seed=1))
    expected = stack(run_in_float64(BASELINE_EQUATIONS[name], model, dataset))
    assert expected.std() > 0.01
    torch.testing.assert_close(model(make_batch(dataset))[0].double(), expected, rtol=1e-3, atol=3e-4)


def test_qikt_gradient_includes_the_auxiliary_losses():
    dataset = make_dataset([9], "questions")
    model = perturb_weights(build_model("qikt", auxiliary_weight=0.7, dropout=0.0)).train()
    scores, answers = compute_qikt_scores(model, list_steps(dataset))[1:], torch.tensor(dataset.correct[1:]).float()
    loss = F.binary_cross_entropy_with_logits(logit(scores).sum(1), answers)
    objective = loss + 0.7 * sum(F.binary_cross_entropy(p, answers) for p in scores.T)
    (actual,) = model.losses(make_batch(dataset).pad_to_width(14))
    torch.testing.assert_close(actual, loss)
    gradients = (torch.autograd.grad(value, list(model.parameters())) for value in (actual, objective))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


def test_dimkt_levels_are_percentages_of_correct_answers_and_rare_ids_are_unknown():
    question, correct = np.array([[0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 9], [0, 0, 0, 1, 1, 1, 1, 1, 0, 1, 0, 0]])
    training = replace(make_random_dataset([12]), question=question, joint_skill=question % 6, correct=correct)
    model = build_model("dimkt", min_answers=3)
    model.prepare(training)
    assert model.question_levels.tolist() == [1, 101, 67] + [0] * 15
    assert model.skill_levels.tolist() == [1, 101, 67, 34, 0, 0]


def test_dkt_forget_trains_a_window_on_the_features_of_the_whole_history(monkeypatch):
    monkeypatch.setattr(history, "HISTORY_BATCH_ANSWERS", 50)
    dataset = make_dataset([3, 30, 12, 1, 25], "times")
    model = perturb_weights(build_model("dkt_forget", dataset.catalogue))
    model.prepare(dataset)
    for student, (start, end) in enumerate(pairwise(dataset.starts)):
        whole_history, _ = BatchLoader(dataset, CPU).gather_batch(torch.tensor([[start], [end - start], [1]]), 30)
        expected = model.compute_buckets(whole_history)[whole_history.real]
        assert torch.equal(model.training_buckets[start:end].long(), expected), student
    window, rows = BatchLoader(dataset, CPU).gather_batch(torch.tensor([[20], [10], [1]]), 10)
    assert next(model.compute_losses_at_rows(window, rows)) != next(model.losses(window))


@pytest.mark.parametrize(
    ("name", "settings"),
    [("best_lr", {}), ("best_lr", {"penalty": 5.0}), ("best_lr", {"features": "pfa"}), ("das3h", {})],
    ids=str,
)
def test_a_regression_has_the_weights_that_scikit_learn_fits(name, settings):
    dataset = make_dataset([1, 7, 30, 45] * 3, "questions times")
    dataset = replace(dataset, question=dataset.question % 12)  # the other questions are unseen
    model = build_model(name, dataset.catalogue, **settings)
    model.prepare(dataset)
    students = (dataset.select_students(np.array([student])) for student in range(12))
    design = np.vstack([make_design_matrix(model, list_steps(student)) for student in students])
    oracle = LogisticRegression(alpha=model.settings.penalty, solver="newton-cholesky", tol=1e-10)
    oracle.fit(design[:, 1:], dataset.correct)
    np.testing.assert_allclose(model.regression.weight, np.append(oracle.intercept_, oracle.coef_), atol=5e-3)
    assert not model.regression.weight[~torch.tensor(design.any(0))].any()


@torch.no_grad()
def test_a_das3h_window_holds_equal_times_and_excludes_its_own_length():
    elapsed_seconds = np.array([0, 0, 3599, 1, 86400 - 3600, 29 * 86400, 30 * 86400])
    dataset, zeros = make_dataset([7], "questions times"), np.zeros(7, dtype=np.int64)
    dataset = replace(dataset, question=zeros, joint_skill=zeros, features=split_time_gaps(elapsed_seconds, "start"))
    model, batch = build_model("das3h", dataset.catalogue), make_batch(dataset)
    expected, state = stack(run_in_float64(compute_regression, model, dataset)).float(), model.init_state(1)
    torch.testing.assert_close(model(batch)[0], expected)
    for t in range(7):
        torch.testing.assert_close(
            model.predict_next(state, batch.map(lambda x, t=t: x[:, t, None]))[0, 0], expected[t]
        )
        model.step(state, batch.map(lambda x, t=t: x[:, t]))
    assert state["times"].tolist() == [[0]]  # all earlier answers have expired
