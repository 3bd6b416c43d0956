"""GAKT, a baseline of the GIKT paper: EERNNA's attention (Su et al. 2018) on graph embeddings of questions."""

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from knowtrace.data.encoded import Catalogue
from knowtrace.kernels.rows import lookup
from knowtrace.models.base import Batch, Model, Rate
from knowtrace.models.layers.dense import Linear
from knowtrace.models.layers.graph import Graph, GraphLayers, GraphSettings, Subgraph, average_predictions
from knowtrace.models.layers.sequence import Sizes, StackedLSTM, make_step_indices, mask_earlier_steps


class GAKTSettings(GraphSettings):
    hidden: Sizes = [200, 100]
    dropout: Rate = 0.2
    head_size: PositiveInt = 100
    normalise: bool = True  # divide the sum over the history by Σ|cos|, so that it does not grow with t

    search = GraphSettings.search | {"dropout": [0.1, 0.2, 0.4]}


class GAKT(Model):
    Settings = GAKTSettings
    settings: GAKTSettings
    uses_questions = needs_questions = True

    def __init__(self, settings: GAKTSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        size = settings.embedding
        self.graph, self.layers = Graph(settings, catalogue), GraphLayers(settings)
        self.psi = nn.Sequential(Linear(size, size), nn.ReLU())
        self.lstm = StackedLSTM(2 * size, settings.hidden, settings.dropout).initialise_as_tensorflow()
        self.head = nn.Sequential(
            Linear(settings.hidden[-1] + size, settings.head_size),
            nn.ReLU(),
            Linear(settings.head_size, 1),
        )

    def forward(self, batch: Batch) -> Tensor:
        subgraphs, steps = self.graph.select_subgraphs(batch.question), make_step_indices(batch.real)
        return average_predictions([self._compute_logits(batch, steps, subgraph) for subgraph in subgraphs])

    def predict_queries(self, history: Batch, queries: Batch, steps: Tensor) -> Tensor:
        subgraphs = self.graph.select_subgraphs(torch.cat([history.question, queries.question], 1))
        return average_predictions([self._compute_logits(history, steps, subgraph) for subgraph in subgraphs])

    def _compute_logits(self, history: Batch, steps: Tensor, subgraph: Subgraph) -> Tensor:
        """[B, K] for targets at `steps`. The subgraph's rows start with the T answers and end with the K targets."""
        width, target_columns = history.real.shape[1], slice(-steps.shape[1], None)
        g = lookup(self.psi(self.layers(subgraph)[0]), subgraph.question_rows)
        correct = history.correct[..., None]
        h = self.lstm(torch.cat([g[:, :width] * correct, g[:, :width] * (1 - correct)], -1))
        unit = F.normalize(g.float(), dim=-1)
        cosines = (unit[:, target_columns] @ unit[:, :width].mT) * mask_earlier_steps(steps, width)  # ≥ 0, as g is
        m = cosines @ h
        if self.settings.normalise:
            m = m / cosines.sum(-1, keepdim=True).clamp(min=1e-6)
        return self.head(torch.cat([m, g[:, target_columns]], -1)).squeeze(-1)
