"""Each model against its equations, restated one step at a time for one student, in float64.

`compute_NAME(model, steps)` gives the logits of the model NAME from the second step on.
"""

import copy
import math
from itertools import product, takewhile
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from support import (
    CATALOGUE,
    LEAK_FREE_MODELS,
    LEAKY_REPLICAS,
    build_model,
    make_batch,
    make_random_dataset,
    perturb_weights,
)
from test_baseline_equations import BASELINE_EQUATIONS
from torch import cat, logit, sigmoid, stack, tanh

K, SKILLS = CATALOGUE.joint_skills, CATALOGUE.skills
LENGTH = 45  # more than one block of queries


class Step(NamedTuple):
    q: int  # question
    s: int  # joint skill
    a: int  # answer


def get_skills(s):
    return [int(skill) for skill in CATALOGUE.members[s] if skill < SKILLS]


def average_skills(table, s):
    return table.weight[get_skills(s)].mean(0)


def run_lstm(layer, inputs, project=True):
    h = c = torch.zeros(layer.hidden_size)
    states = []
    for x in inputs:
        gates = (
            (layer.weight_ih_l0 @ x if project else x) + layer.bias_ih_l0 + layer.weight_hh_l0 @ h + layer.bias_hh_l0
        )
        i, f, g, o = gates.chunk(4)
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        h = sigmoid(o) * tanh(c)
        states.append(h)
    return states


def run_stacked_lstm(module, inputs):
    for layer in module.layers:
        inputs = run_lstm(layer, inputs)
    return inputs


def pair_with_next_steps(states, steps):
    """Each step from the second on, with the state that precedes it."""
    return zip(states, steps[1:], strict=False)


def run_bkt_filter(model, steps, alpha=0.0, tau=0.0):
    mastery, predictions = {}, []
    for _, s, a in steps:
        prior, learning, guess, slip = model.filter.pooled + model.filter.offsets[s]
        learning, guess = sigmoid(learning + tau), model.filter.cap * sigmoid(guess)
        slip = min(model.filter.cap, 1 - guess) * sigmoid(slip)
        p_mastered = mastery.get(s, sigmoid(prior + alpha))
        p = p_mastered * (1 - slip) + (1 - p_mastered) * guess
        p_mastered = p_mastered * (1 - slip) / p if a else p_mastered * slip / (1 - p)
        mastery[s] = p_mastered + (1 - p_mastered) * learning
        predictions.append(p)
    return predictions


def compute_bkt(model, steps):
    return [logit(p) for p in run_bkt_filter(model, steps)[1:]]


def compute_bkt_plus(model, steps):
    grid = list(product([-2, -1, 0, 1, 2], repeat=2))
    filters = [run_bkt_filter(model, steps, x * model.deviations[0], y * model.deviations[1]) for x, y in grid]
    weights, logits = torch.tensor([math.exp(-(x * x + y * y) / 2) for x, y in grid]), []
    for t, step in enumerate(steps):
        p = stack([predictions[t] for predictions in filters])
        logits.append(logit(weights @ p / weights.sum()))
        weights = weights * (p if step.a else 1 - p)
    return logits[1:]


def compute_ktm(model, steps):
    logits = []
    for t, (q, s, _) in enumerate(steps):
        features = [(1.0, model.question.weight[q])]
        for skill in get_skills(s):
            earlier = [step.a for step in steps[:t] if skill in get_skills(step.s)]
            values = [1.0, math.log(1 + earlier.count(1)), math.log(1 + earlier.count(0))]
            features += zip(values, model.skill.weight[skill].chunk(3), strict=True)
        z = model.bias + sum(x * row[0] for x, row in features)
        for i, (x, row) in enumerate(features):
            z = z + sum(x * y * (row[1:] @ other[1:]) for y, other in features[:i])
        logits.append(z)
    return logits[1:]


def compute_dkt_outputs(model, steps):
    states = run_stacked_lstm(model.lstm, [model.embedding.weight[s + K * a] for _, s, a in steps])
    return [model.output.weight @ h + model.output.bias for h in states]


def compute_dkt(model, steps):
    return [y[step.s] for y, step in pair_with_next_steps(compute_dkt_outputs(model, steps), steps)]


def compute_dkt_q(model, steps):
    states = run_stacked_lstm(
        model.lstm, [cat([model.question.weight[q], model.answer.weight[a]]) for q, _, a in steps]
    )
    return [cat([h, torch.ones(1)]) @ model.output.weight[step.q] for h, step in pair_with_next_steps(states, steps)]


def compute_dkt_qs(model, steps):
    inputs = [
        cat([model.question.weight[q], average_skills(model.skills, s), model.answer.weight[a]]) for q, s, a in steps
    ]
    return [
        cat([h, torch.ones(1)]) @ (model.question_output.weight[q] + average_skills(model.skills_output, s))
        for h, (q, s, _) in pair_with_next_steps(run_stacked_lstm(model.lstm, inputs), steps)
    ]


def compute_kqn(model, steps):
    inputs = [model.input_weights.weight.T @ torch.eye(2 * K)[s + K * a] for _, s, a in steps]
    logits = []
    for h, step in pair_with_next_steps(run_lstm(model.rnn, inputs, project=False), steps):
        o = model.skill_output(model.skill_hidden(torch.eye(K)[step.s]).relu()).relu()
        logits.append(model.knowledge(h) @ (o / max(o.norm(), 1e-12)))
    return logits


def embed_atkt_inputs(model, steps):
    pairs = [[model.skill.weight[s], model.answer.weight[a]] for _, s, a in steps]
    return [cat(pair if step.a else pair[::-1]) for pair, step in zip(pairs, steps, strict=True)]


def compute_atkt(model, steps, inputs=None, whole_sequence=False):
    inputs = embed_atkt_inputs(model, steps) if inputs is None else inputs
    h = run_lstm(model.lstm, [model.input_weights.weight @ e for e in inputs], project=False)
    weights = [torch.exp(model.score[2].weight[0] @ tanh(model.score[0](state))) for state in h]
    logits = []
    for t, step in enumerate(steps[1:]):
        total = sum(weights if whole_sequence else weights[: t + 1])
        context = sum((weights[j] * h[j] for j in range(t)), 0 * h[0]) / total
        logits.append(model.output(cat([context, h[t]]) if model.settings.attention else h[t])[step.s])
    return logits


def compute_atkt_released(model, steps):
    padding = [model.padding] * (model.settings.window - len(steps)) * model.settings.sees_padding
    return compute_atkt(model, steps, embed_atkt_inputs(model, steps) + padding, whole_sequence=True)


def compute_dkvmn(model, steps):
    memory, logits = list(model.first_values), []
    for _, s, a in steps:
        k, v = model.skill.weight[s], model.interaction.weight[s + K * a]
        w = (model.keys @ k).softmax(0)
        read = sum(w[i] * slot for i, slot in enumerate(memory))
        logits.append(model.output(tanh(model.summary(cat([read, tanh(model.difficulty(k))]))))[0])
        memory = [
            slot * (1 - w[i] * sigmoid(model.erase(v))) + w[i] * tanh(model.add(v)) for i, slot in enumerate(memory)
        ]
    return logits[1:]


def apply_block(block, queries, keys, values, strict, monotonic=False, unfixed=False):
    attention, outputs = block.attention, []
    k = stack([attention.key(key) for key in keys]).view(len(keys), attention.heads, -1)
    v = stack([attention.value(value) for value in values]).view_as(k)
    for i, query in enumerate(queries):
        q, allowed, heads = (
            (attention.query or attention.key)(query).view(attention.heads, -1),
            i + 1 - strict,
            [],
        )
        for head in range(attention.heads):
            all_scores = k[:, head] @ q[head] / math.sqrt(q.shape[1])
            scores = all_scores[:allowed]
            if monotonic and allowed:
                gamma = (all_scores if unfixed else scores).softmax(0)[:allowed]
                distances = stack([((i - j) * gamma[j + 1 :].sum()).sqrt() for j in range(allowed)])
                scores = scores * torch.exp(-F.softplus(attention.theta[head, 0]) * distances).clamp(min=1e-5)
            heads.append(scores.softmax(0) @ v[:allowed, head])
        n = block.norms[0](query + attention.output(cat(heads)))
        outputs.append(
            n
            if block.feed_forward is None
            else block.norms[1](n + block.feed_forward[-1](block.feed_forward[0](n).relu()))
        )
    return outputs


def apply_head(layers, o, x):
    return [layers[4](layers[2](layers[0](cat(pair)).relu()).relu())[0] for pair in zip(o, x, strict=True)][1:]


def compute_sakt(model, steps):
    memory = [model.interaction.weight[s + K * a] + model.position.weight[j] for j, (_, s, a) in enumerate(steps)]
    outputs = apply_block(model.blocks[0], [model.skill.weight[step.s] for step in steps], memory, memory, strict=True)
    return [model.output[1](o)[0] for o in outputs[1:]]


def apply_akt_network(network, x, y, **options):
    assert network.question_encoder[0].feed_forward is None
    y_hat = apply_block(network.knowledge_encoder[0], y, y, y, strict=False, monotonic=True, **options)
    x_hat = apply_block(network.question_encoder[0], x, x, x, strict=False, monotonic=True, **options)
    return apply_head(
        network.head, apply_block(network.retriever[0], x_hat, x_hat, y_hat, strict=True, monotonic=True, **options), x
    )


def compute_akt(model, steps):
    return apply_akt_network(
        model.network,
        [model.c.weight[s] for _, s, _ in steps],
        [model.c.weight[s] + model.g.weight[a] for _, s, a in steps],
    )


def compute_akt_unfixed(model, steps):
    padding = (model.settings.window - len(steps)) * model.settings.sees_padding
    x = [model.c.weight[step.s] for step in steps] + [model.padding] * padding
    y = [c + model.g.weight[a] for c, a in zip(x, [step.a for step in steps] + [0] * padding, strict=True)]
    return apply_akt_network(model.network, x, y, unfixed=True)[: len(steps) - 1]


def compute_akt_rasch(model, steps):
    mu = model.mu.weight
    x = [average_skills(model.c, s) + mu[q] * average_skills(model.d, s) for q, s, _ in steps]
    y = [
        average_skills(model.c, s) + model.g.weight[a] + mu[q] * (average_skills(model.d, s) + model.f.weight[a])
        for q, s, a in steps
    ]
    return apply_akt_network(model.network, x, y)


def compute_simplekt(model, steps):
    def encode_position(t, size=16):
        return torch.tensor([(math.cos if i % 2 else math.sin)(t / 10000 ** ((i - i % 2) / size)) for i in range(size)])

    x = [average_skills(model.c, s) + model.mu.weight[q] * average_skills(model.d, s) for q, s, _ in steps]
    y = [average_skills(model.c, s) + model.g.weight[a] + encode_position(t) for t, (_, s, a) in enumerate(steps)]
    o = [vector + encode_position(t) for t, vector in enumerate(x)]
    for block in model.blocks:
        o = apply_block(block, o, o, y, strict=True)
    return apply_head(model.head, o, x)


def embed_node(graph, graph_layers, node_type, index, depth, draw=0):
    """X^depth of one node, by unrolling its tree as the authors' code does."""
    if depth == 0:
        return (graph.questions if node_type == "q" else graph.skills)[index]
    other, sampled = ("s", graph.skills_of) if node_type == "q" else ("q", graph.questions_of)
    neighbour_mean = stack(
        [embed_node(graph, graph_layers, other, int(u), depth - 1, draw) for u in sampled[draw, index]]
    ).mean(0)
    return tanh(
        graph_layers.layers[depth - 1](
            embed_node(graph, graph_layers, node_type, index, depth - 1, draw) + neighbour_mean
        )
    )


def compute_gakt(model, steps):
    g = [
        model.psi[0](embed_node(model.graph, model.layers, "q", step.q, model.settings.graph_layers)).relu()
        for step in steps
    ]
    h = run_stacked_lstm(
        model.lstm, [cat([x, 0 * x] if step.a else [0 * x, x]) for x, step in zip(g, steps, strict=True)]
    )
    logits = []
    for t in range(1, len(steps)):
        cosines = stack([F.cosine_similarity(g[t], g[j], dim=0) for j in range(t)])
        summary = cosines @ stack(h[:t]) / (cosines.abs().sum() if model.settings.normalise else 1)
        logits.append(model.head[2](model.head[0](cat([summary, g[t]])).relu())[0])
    return logits


def compute_gikt_for_draw(model, steps, draw):
    settings, depth = model.settings, model.settings.graph_layers
    u, v = (
        [model.psi[0](embed_node(model.graph, layers, "q", step.q, depth, draw)).relu() for step in steps]
        for layers in (model.history_layers, model.target_layers)
    )
    e = [model.exercise(cat([x, model.answers[step.a]])) for x, step in zip(u, steps, strict=True)]
    h = run_stacked_lstm(model.lstm, e)
    # The hard recap's sample is taken from the model; test_gikt.py tests it.
    batch = make_history_batch(steps)
    sampled = (
        model.select_hard_recap(batch, batch, torch.arange(len(steps))[None])[0][0] if settings.recap_size else None
    )
    logits = []
    for t in range(1, len(steps)):
        if settings.recap_selection == "soft":
            rows = model.graph.questions
            similar = [(F.cosine_similarity(rows[steps[t].q], rows[steps[i].q], dim=0), i) for i in range(t)]
            recap_steps = [i for cosine, i in sorted(similar, reverse=True) if cosine > settings.soft_bound]
        else:
            recap_steps = sampled[t] if sampled is not None and any(step.s == steps[t].s for step in steps[:t]) else []
        recap = [(e if settings.recap_of == "exercises" else h)[i] for i in recap_steps] + [
            0 * h[0]
        ] * settings.recap_size
        related = model.graph.skills_of[draw, steps[t].q, : settings.related_skills]
        targets = [
            v[t],
            *(embed_node(model.graph, model.target_layers, "s", int(s), max(depth - 1, 0), draw) for s in related),
        ]
        pairs = list(product([h[t - 1], *recap[: settings.recap_size]], targets))
        scores = cat([tanh(model.state_score(f) + model.target_score(c)) for f, c in pairs]) * settings.attention
        logits.append(scores.softmax(0) @ stack([f @ c for f, c in pairs]))
    return stack(logits)


def compute_gikt(model, steps):
    draws = range(model.settings.neighbour_redraws or 1)
    return list(logit(stack([sigmoid(compute_gikt_for_draw(model, steps, draw)) for draw in draws]).mean(0)))


def compute_tally_features(model, steps, t):
    """The definitions in docs/tally.md, each computed from the whole history."""

    def get_context(i):
        return steps[i - 1].a + 2 * (steps[i - 1].q == steps[i].q) if i else 1

    def get_base_logit(i):
        return float(model.skill_effect[steps[i].s, get_context(i)] + model.item_effect[steps[i].q, get_context(i)])

    def compute_scope_features(is_in_scope, fast, slow):
        scope_steps = [i for i in range(t) if is_in_scope(i)]
        if not scope_steps:
            return torch.zeros(8)
        answers, p = [steps[i].a for i in scope_steps], [1 / (1 + math.exp(-get_base_logit(i))) for i in scope_steps]
        residuals, mean_logit = [a - probability for a, probability in zip(answers, p, strict=True)], 0
        streak = len(list(takewhile(lambda a: a == answers[-1], reversed(answers))))
        for n, i in enumerate(scope_steps, 1):
            mean_logit += max(0.3, 1 / n) * (get_base_logit(i) - mean_logit)
        averages = [sum(rate * (1 - rate) ** k * r for k, r in enumerate(residuals[::-1])) for rate in (fast, slow)]
        counts = [math.log1p(answers.count(a)) / 2 for a in (1, 0)]
        ability = sum(residuals) / (1 + sum(probability * (1 - probability) for probability in p))
        log_streak = (2 * answers[-1] - 1) * math.log1p(streak)
        return torch.tensor(
            [
                *counts,
                2 / math.sqrt(t - scope_steps[-1]),
                log_streak,
                ability,
                3 * averages[0],
                6 * averages[1],
                mean_logit,
            ]
        )

    (q, s, _), c = steps[t], get_context(t)
    return cat(
        [
            torch.tensor([get_base_logit(t), model.skill_effect[s, c], model.item_effect[q, c], c % 2, c // 2]),
            model.item_facts[q],
            compute_scope_features(lambda i: True, 0.3, 0.05),
            compute_scope_features(lambda i: get_context(i) < 2, 0.12, 0.015),
            compute_scope_features(lambda i: steps[i].s == s, 0.5, 0.12),
            compute_scope_features(lambda i: steps[i].s == s and get_context(i) < 2, 0.3, 0.06),
            compute_scope_features(lambda i: steps[i].q == q, 0.8, 0.25),
            stack(
                [compute_scope_features(lambda i, k=k: k in get_skills(steps[i].s), 0.25, 0.04) for k in get_skills(s)]
            ).mean(0),
        ]
    )


def compute_tally(model, steps):
    features, network_logits = stack([compute_tally_features(model, steps, t) for t in range(len(steps))]), []
    tables = model.get_tables()
    unscaled = model.extractor.compute_for_dataset(make_random_dataset([len(steps)]), tables._replace(scaling=None))
    features = cat([features, torch.tensor(unscaled[:, features.shape[1] :])], 1)  # test_tally_features.py has these
    features = list(
        ((features - torch.tensor(tables.scaling.offset)) * torch.tensor(tables.scaling.factor)).clamp(-8, 8)
    )
    for network in model.networks:
        n = network.question_counts
        question_vectors = (0.9 * n / (50 + n) * (1 + 5 * n / (100 + n)))[:, None] * network.question.weight
        e = [question_vectors[q] + average_skills(network.skills, s) for q, s, _ in steps]
        u = [network.target[0](cat(pair)).relu() for pair in zip(e, features, strict=True)]
        r = [2 * (step.a - sigmoid(f[:1])) for step, f in zip(steps, features, strict=True)]
        h = run_stacked_lstm(network.lstm, [cat([u[t], e[t] * r[t], r[t], r[t].sign()]) for t in range(len(steps))])
        head_inputs = [cat([x, y, x * y, f]) for x, y, f in zip(h, u[1:], features[1:], strict=False)]
        mixed = [network.head[2](network.head[0](x).relu())[0] for x in head_inputs]
        skill_terms = [x @ network.skill_output.weight[step.s] for x, step in pair_with_next_steps(h, steps)]
        network_logits.append(stack(features)[1:, 0] + stack(mixed) + stack(skill_terms))
    trees = torch.tensor(model.trees(stack(features)[1:].float().numpy()))  # test_tally.py checks these
    return list(0.7 * stack(network_logits).mean(0) + 0.3 * trees)


EQUATIONS = {
    name: compute_dkt if name == "dkt_plus" else globals()[f"compute_{name}"]
    for name in LEAK_FREE_MODELS + LEAKY_REPLICAS
    if name not in BASELINE_EQUATIONS
}


def make_history(length):
    dataset = make_random_dataset([length])
    return [Step(*map(int, row)) for row in zip(dataset.question, dataset.joint_skill, dataset.correct, strict=True)]


def make_history_batch(steps):
    return make_batch(make_random_dataset([len(steps)]))


@pytest.fixture
def call_in_float64():
    """Run a function with float64 as the default, on a float64 copy of the model."""

    def run_function(function, model, *arguments):
        torch.set_default_dtype(torch.float64)
        try:
            return function(copy.deepcopy(model).double(), *arguments)
        finally:
            torch.set_default_dtype(torch.float32)

    return run_function


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in EQUATIONS),
        ("atkt", {"attention": False}),
        ("atkt_released", {"sees_padding": True, "window": 60}),
        ("akt_unfixed", {"sees_padding": True, "window": 50}),
        ("gakt", {"normalise": False, "graph_layers": 1}),
        ("gikt", {"graph_layers": 0, "recap_of": "states"}),
        ("gikt", {"graph_layers": 1, "recap_size": 0, "related_skills": 0}),
        ("gikt", {"graph_layers": 2, "recap_selection": "soft", "soft_bound": 0.2, "attention": False}),
        ("gikt", {"graph_layers": 1, "neighbour_redraws": 2, "related_skills": 2}),
    ],
    ids=str,
)
@torch.no_grad()
def test_logits_follow_the_equations(name, settings, call_in_float64):
    model, steps = perturb_weights(build_model(name, **settings)), make_history(LENGTH)
    model.prepare(make_random_dataset([30] * 20))
    expected = stack(call_in_float64(EQUATIONS[name], model, steps))
    assert expected.std() > 0.01
    torch.testing.assert_close(model(make_history_batch(steps))[0, 1:].double(), expected, rtol=1e-3, atol=3e-4)


def compute_mean_bce(logits, steps):
    return F.binary_cross_entropy_with_logits(stack(logits), torch.tensor([float(step.a) for step in steps]))


def test_dkt_plus_loss():
    model, steps = (
        perturb_weights(build_model("dkt_plus", reconstruction=0.3, waviness_l1=0.5, waviness_l2=7)),
        make_history(9),
    )
    outputs = compute_dkt_outputs(model, steps)
    changes = stack([sigmoid(outputs[t + 1]) - sigmoid(outputs[t]) for t in range(len(steps) - 1)])
    expected = (
        compute_mean_bce(compute_dkt(model, steps), steps[1:])
        + 0.3 * compute_mean_bce([y[step.s] for y, step in zip(outputs, steps, strict=True)], steps)
        + 0.5 * changes.abs().mean()
        + 7 * changes.square().mean()
    )
    torch.testing.assert_close(sum(model.losses(make_history_batch(steps).pad_to_width(14))), expected)


def test_akt_rasch_loss():
    model, steps = perturb_weights(build_model("akt_rasch", difficulty_penalty=0.5)), make_history(9)
    penalty = stack([model.mu.weight[step.q, 0] ** 2 for step in steps]).mean()
    expected = compute_mean_bce(compute_akt_rasch(model, steps), steps[1:]) + 0.5 * penalty
    torch.testing.assert_close(
        sum(model.losses(make_history_batch(steps).pad_to_width(14))), expected, rtol=1e-3, atol=1e-4
    )


def test_atkt_adversarial_gradients():
    model, steps = perturb_weights(build_model("atkt", epsilon=3, beta=0.7)), make_history(9)
    e = stack(embed_atkt_inputs(model, steps))
    clean = compute_mean_bce(compute_atkt(model, steps, e), steps[1:])
    (g,) = torch.autograd.grad(clean, e, retain_graph=True)
    total = clean + 0.7 * compute_mean_bce(compute_atkt(model, steps, e + 3 * g / g.norm()), steps[1:])
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    expected = torch.autograd.grad(total, trained)
    for term in model.losses(make_history_batch(steps).pad_to_width(14)):
        term.backward()
    torch.testing.assert_close([parameter.grad for parameter in trained], list(expected), rtol=1e-3, atol=1e-5)
