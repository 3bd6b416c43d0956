"""The base class of DKT's variants that score a target by its own weight vector and bias."""

from torch import Tensor

from knowtrace.models.base import Batch, Model, State
from knowtrace.models.layers.sequence import StackedLSTM, previous


class TargetVectorLSTM(Model):
    """h_t = LSTM(x_t) and z_t = h_(t−1) · w_t + b_t. A subclass creates `lstm`, and defines x and [w; b]."""

    carries_state = True
    lstm: StackedLSTM

    def embed_answers(self, batch: Batch) -> Tensor:
        """x [..., inputs], for a `batch` of any shape."""
        raise NotImplementedError

    def embed_targets(self, batch: Batch) -> Tensor:
        """[w; b] as [..., hidden + 1], for a `batch` of any shape."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        return self._score_targets(previous(self.lstm(self.embed_answers(batch))), batch)

    def init_state(self, batch_size: int) -> State:
        return self.lstm.init_state("h", batch_size)

    def step(self, state: State, answers: Batch) -> None:
        self.lstm.step(state, "h", self.embed_answers(answers))

    def predict_next(self, state: State, candidates: Batch) -> Tensor:
        return self._score_targets(state["h"][:, None], candidates)

    def _score_targets(self, h: Tensor, batch: Batch) -> Tensor:
        targets = self.embed_targets(batch)
        return (h * targets[..., :-1]).sum(-1) + targets[..., -1]
