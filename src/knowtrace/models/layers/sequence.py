"""Operations along the time axis of [B, T, ...] tensors. None of them looks ahead."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from knowtrace.kernels.lstm import run_lstm
from knowtrace.models.base import State
from knowtrace.models.layers.dense import Dropout
from knowtrace.models.layers.state import init_rnn_state, step_rnn
from knowtrace.models.layers.tables import IndexedTensor

Sizes = Annotated[list[PositiveInt], Field(min_length=1)]  # one per LSTM layer


def previous(x: Tensor) -> Tensor:
    """Step t gets the value of step t − 1, and the first step gets zeros."""
    return F.pad(x[:, :-1], (0, 0) * (x.dim() - 2) + (1, 0))


def make_step_indices(x: Tensor) -> Tensor:
    """[B, T] for x [B, T, ...]: each position's t."""
    return torch.arange(x.shape[1], device=x.device).expand(x.shape[:2])


def mask_earlier_steps(steps: Tensor, width: int) -> Tensor:
    """[B, K, width]: whether each step j < `width` precedes `steps[b, k]`."""
    return torch.arange(width, device=steps.device) < steps[..., None]


def gather_steps(x: Tensor, steps: Tensor) -> Tensor:
    """x[b, steps[b, ...]] for each row b."""
    offsets = torch.arange(len(x), device=x.device).view(-1, *[1] * (steps.dim() - 1)) * x.shape[1]
    return x.flatten(0, 1).index_select(0, (steps + offsets).flatten()).view(*steps.shape, *x.shape[2:])


def gather_previous(x: Tensor, steps: Tensor) -> Tensor:
    """x[b, steps[b, k] − 1] as [B, K, d], for x [B, T, d], with zeros where the step is 0."""
    return gather_steps(F.pad(x, (0, 0, 1, 0)), steps)


class KeyOccurrences(NamedTuple):
    """Each row's steps, grouped by key. The k-th step with the key of step t is order[first[t] + k]. All are [B, T]."""

    order: Tensor
    first: Tensor
    earlier: Tensor  # the number of earlier steps with this step's key

    @classmethod
    def from_keys(cls, keys: Tensor) -> "KeyOccurrences":
        sorted_keys, order = keys.sort(dim=1, stable=True)
        first = torch.searchsorted(sorted_keys, keys.contiguous())
        return cls(order, first, order.argsort(1) - first)

    def sum_earlier(self, values: Tensor) -> Tensor:
        """The sum of integer `values` [B, T] over the earlier steps with the same key."""
        totals = previous(values.gather(1, self.order).cumsum(1))
        return totals.gather(1, self.first + self.earlier) - totals.gather(1, self.first)


def make_preprojected_rnn(cell: type[nn.LSTM | nn.GRU], size: int) -> nn.LSTM | nn.GRU:
    """A layer of `size` units whose input is already projected onto its gates: its input weights are an identity."""
    layer = cell((4 if cell is nn.LSTM else 3) * size, size, batch_first=True)
    nn.init.eye_(layer.get_parameter("weight_ih_l0")).requires_grad_(False)
    return layer


class StackedLSTM(nn.Module):
    """LSTM layers of the given sizes, with dropout on the output of each."""

    def __init__(self, inputs: int, sizes: Sequence[int], dropout: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.LSTM(*pair, batch_first=True) for pair in pairwise([inputs, *sizes]))
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor | IndexedTensor) -> Tensor:
        """The last layer's outputs [B, T, sizes[-1]] for the inputs x [B, T, inputs]."""
        h, ids = x if isinstance(x, IndexedTensor) else (x, None)
        for layer in self.layers:
            h, ids = self.dropout(run_lstm(layer, h, ids)), None
        return h

    def init_state(self, name: str, batch_size: int) -> State:
        """The tensors of all layers, under keys that start with `name`. The last layer's output is `state[name]`."""
        states = (init_rnn_state(layer_name, layer, batch_size) for layer_name, layer in self._name_layers(name))
        return {key: tensor for state in states for key, tensor in state.items()}

    def step(self, state: State, name: str, x: Tensor) -> Tensor:
        """Advance `state` by the input x [B, inputs], and return the new output [B, sizes[-1]]."""
        for layer_name, layer in self._name_layers(name):
            x = step_rnn(state, layer_name, layer, x)
        return x

    def _name_layers(self, name: str) -> list[tuple[str, Any]]:
        *lower_layers, last_layer = self.layers
        return [*((f"{name}.{index}", layer) for index, layer in enumerate(lower_layers)), (name, last_layer)]

    def initialise_as_tensorflow(self) -> "StackedLSTM":
        """Xavier weights and a forget bias of 1."""
        for name, parameter in self.named_parameters():
            if "weight" in name:
                nn.init.xavier_uniform_(parameter)
            else:
                nn.init.zeros_(parameter)
                nn.init.constant_(parameter.chunk(4)[1], 0.5)  # torch adds two biases
        return self
