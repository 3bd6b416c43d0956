from dataclasses import replace

import numpy as np
import pytest
import torch
from support import CATALOGUE, build_model, make_batch, make_random_dataset, perturb_weights

from knowtrace.models.layers.graph import draw_neighbours
from knowtrace.models.layers.sequence import make_step_indices


def select_hard_recap(batch, training):
    return build_model("gikt").train(training).select_hard_recap(batch, batch, make_step_indices(batch.real))


@pytest.mark.parametrize("training", [True, False])
def test_hard_recap_draws_earlier_steps_of_the_same_skills(training):
    batch = make_batch(make_random_dataset([60]))
    steps, is_filled = select_hard_recap(batch, training)
    skills = batch.skill[0].tolist()
    for t, recap_steps in enumerate(steps[0].tolist()):
        candidates = {i for i in range(t) if skills[i] == skills[t]}
        assert bool(is_filled[0, t]) == bool(candidates)
        assert not candidates or set(recap_steps) <= candidates
        assert len(candidates) < 3 or len(set(recap_steps)) == 3


def test_hard_recap_is_uniform_not_the_latest():
    batch = make_batch(make_random_dataset([7] * 3000))
    steps, _ = select_hard_recap(batch._replace(skill=0 * batch.skill), training=True)
    np.testing.assert_allclose(steps[:, 6].flatten().bincount() / 3000, [0.5] * 6, atol=0.04)


def test_neighbours_repeat_only_where_there_are_too_few():
    nodes, neighbours = torch.tensor([1, 0, 1, 1, 1, 0, 1]), torch.tensor([10, 20, 11, 12, 13, 21, 14])
    torch.manual_seed(0)
    draws = [draw_neighbours(nodes, neighbours, 2, 4).tolist() for _ in range(50)]
    assert {n for first_node, _ in draws for n in first_node} == {20, 21}
    assert {n for _, second_node in draws for n in second_node} == {10, 11, 12, 13, 14}
    assert all(len(set(second_node)) == 4 for _, second_node in draws)


def test_a_subgraph_gives_the_embeddings_of_the_whole_graph():
    edges = np.array([(question, question % 4) for question in range(100)])
    model = perturb_weights(build_model("gikt", replace(CATALOGUE, questions=100, edges=edges)))
    embeddings = []
    for question_ids in (torch.arange(100), torch.arange(40, 50)):
        (subgraph,) = model.graph.select_subgraphs(question_ids[None])
        embeddings.append(model.history_layers(subgraph)[0][subgraph.question_rows[0]])
    torch.testing.assert_close(embeddings[1], embeddings[0][40:50])


@pytest.mark.parametrize(("redraw_count", "changes"), [(0, False), (2, True)])
def test_neighbours_are_redrawn_in_training_only_on_request(redraw_count, changes):
    graph = build_model("gikt", neighbour_redraws=redraw_count).graph.train()
    question_ids = torch.arange(CATALOGUE.questions)[None]
    assert (
        torch.equal(
            graph.select_subgraphs(question_ids)[0].questions_of, graph.select_subgraphs(question_ids)[0].questions_of
        )
        != changes
    )
    assert len(graph.eval().select_subgraphs(question_ids)) == max(1, redraw_count)
