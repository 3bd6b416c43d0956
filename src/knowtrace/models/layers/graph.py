"""GIKT's graph layers over questions and skills, computed on the table of nodes."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from knowtrace.data.encoded import Catalogue
from knowtrace.kernels.bridge import cast_to_autocast_dtype
from knowtrace.kernels.rows import average_rows, find_unique_ids, lookup
from knowtrace.models.base import Rate, Schedule
from knowtrace.models.layers.dense import Dropout, Linear


class GraphSettings(Schedule):
    embedding: PositiveInt = 100  # d
    graph_layers: int = Field(default=3, ge=0)  # L
    skill_neighbours: PositiveInt = 4  # n_s, drawn by each question
    question_neighbours: PositiveInt = 4  # n_q, drawn by each skill
    graph_dropout: Rate = 0.2
    # 0 draws neighbours once, as the authors' code does. R redraws them for each training batch and
    # averages R fixed draws at inference, as the paper says.
    neighbour_redraws: NonNegativeInt = 0

    search = Schedule.search | {"graph_dropout": [0.1, 0.2, 0.4]}


def make_xavier_rows(rows: int, size: int, table_rows: int) -> nn.Parameter:
    """[rows, size], initialised as part of one Xavier-uniform table of `table_rows` rows."""
    bound = (6 / (table_rows + size)) ** 0.5
    return nn.Parameter(torch.empty(rows, size).uniform_(-bound, bound))


def draw_neighbours(nodes: Tensor, neighbours: Tensor, node_count: int, draw_count: int) -> Tensor:
    """Sample [node_count, draw_count] from the edges (`nodes`, `neighbours`), with replacement only if too few."""
    device = nodes.device
    order = (nodes + torch.rand(len(nodes), dtype=torch.float64, device=device)).argsort()
    bounds = torch.searchsorted(nodes[order], torch.arange(node_count + 1, device=device))
    degree = bounds.diff()[:, None]
    with_replacement = (torch.rand(node_count, draw_count, device=device) * degree).long()
    offsets = torch.where(degree >= draw_count, torch.arange(draw_count, device=device), with_replacement)
    return neighbours[order][bounds[:-1, None] + offsets]


class Subgraph(NamedTuple):
    """The part of the graph that a batch needs: all skills, the questions that they drew, and the batch's questions."""

    questions: Tensor  # X⁰
    skills: Tensor
    skills_of: Tensor  # [questions, n_s]: rows of `skills`
    questions_of: Tensor  # [skills, n_q]: rows of `questions`
    question_rows: Tensor  # [B, T]: the batch's questions, as rows of `questions`


class Graph(nn.Module):
    """The nodes' input embeddings X⁰ and their sampled neighbours N."""

    edges: Tensor
    skills_of: Tensor  # [draws, questions, n_s]
    questions_of: Tensor  # [draws, skills, n_q]

    def __init__(self, settings: GraphSettings, catalogue: Catalogue) -> None:
        super().__init__()
        self.settings = settings
        self.table_rows = catalogue.questions + catalogue.skills + catalogue.joint_skills + 2
        self.questions = make_xavier_rows(catalogue.questions, settings.embedding, self.table_rows)
        self.skills = make_xavier_rows(catalogue.skills, settings.embedding, self.table_rows)
        self.register_buffer("edges", torch.tensor(catalogue.edges))
        skills_of, questions_of = zip(
            *(self._draw_all_neighbours() for _ in range(settings.neighbour_redraws or 1)), strict=True
        )
        self.register_buffer("skills_of", torch.stack(skills_of))
        self.register_buffer("questions_of", torch.stack(questions_of))

    def _draw_all_neighbours(self) -> tuple[Tensor, Tensor]:
        question, skill = self.edges.unbind(1)
        return (
            draw_neighbours(question, skill, len(self.questions), self.settings.skill_neighbours),
            draw_neighbours(skill, question, len(self.skills), self.settings.question_neighbours),
        )

    def select_subgraphs(self, question_ids: Tensor) -> list[Subgraph]:
        """For `question_ids` [B, T], one per draw of neighbours. A model averages its predictions over them."""
        should_redraw = self.training and self.settings.neighbour_redraws
        draws = [self._draw_all_neighbours()] if should_redraw else zip(self.skills_of, self.questions_of, strict=True)
        subgraphs = []
        for skills_of, questions_of in draws:
            rows, indices = find_unique_ids(torch.cat([questions_of.flatten(), question_ids.flatten()]))
            drawn_indices, indices = indices.split([questions_of.numel(), question_ids.numel()])
            embeddings = cast_to_autocast_dtype(lookup(self.questions, rows)), cast_to_autocast_dtype(self.skills)
            subgraphs.append(
                Subgraph(
                    *embeddings, skills_of[rows], drawn_indices.view_as(questions_of), indices.view_as(question_ids)
                )
            )
        return subgraphs


def average_predictions(logits: list[Tensor]) -> Tensor:
    """The logit of the mean probability."""
    if len(logits) == 1:
        return logits[0]
    stacked = torch.stack(logits)
    return F.logsigmoid(stacked).logsumexp(0) - F.logsigmoid(-stacked).logsumexp(0)


class GraphLayers(nn.Module):
    """X^l[v] = tanh(W_l · dropout(X^(l−1)[v] + mean of X^(l−1) over N(v)) + b_l), for l = 1..L."""

    def __init__(self, settings: GraphSettings) -> None:
        super().__init__()
        size = settings.embedding
        self.layers = nn.ModuleList(Linear(size, size) for _ in range(settings.graph_layers))
        self.dropout = Dropout(settings.graph_dropout)
        for name, parameter in self.named_parameters():
            (nn.init.xavier_uniform_ if "weight" in name else nn.init.zeros_)(parameter)

    def forward(self, subgraph: Subgraph) -> tuple[Tensor, Tensor]:
        """X^L of the questions, and X^(L−1) of the skills (X⁰ when L = 0)."""
        questions, skills = subgraph.questions, subgraph.skills
        for depth, layer in enumerate(self.layers, 1):
            aggregated = questions + average_rows(skills, subgraph.skills_of)
            if depth < len(self.layers):
                skills = torch.tanh(layer(self.dropout(skills + average_rows(questions, subgraph.questions_of))))
            questions = torch.tanh(layer(self.dropout(aggregated)))
        return questions, skills
