"""torch's linear and dropout layers on faster kernels, and a multilayer perceptron."""

from itertools import pairwise

from torch import Tensor, nn

from knowtrace.kernels.dropout import dropout
from knowtrace.kernels.linear import linear


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class Dropout(nn.Module):
    """With `relu`, a ReLU comes first."""

    def __init__(self, rate: float, relu: bool = False) -> None:
        super().__init__()
        self.rate, self.relu = rate, relu

    @property
    def active_rate(self) -> float:
        return self.rate * self.training

    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.active_rate, self.relu)


def make_mlp(sizes: list[int], dropout: float) -> nn.Sequential:
    """Linear layers between consecutive `sizes`, with ReLU and dropout between them."""
    layers = [layer for pair in pairwise(sizes) for layer in (Dropout(dropout, relu=True), Linear(*pair))]
    return nn.Sequential(*layers[1:])
