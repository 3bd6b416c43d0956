"""Undoing what a forward pass does to a model, such as updating BatchNorm's statistics or a counter."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


@contextmanager
def preserve_state(model: nn.Module) -> Iterator[None]:
    """Restore the tensors, the mode and the other attributes of `model` and of its submodules on exit.

    `copy.deepcopy` would not do: it refuses a model that keeps a tensor of its last training step.
    """
    attributes = (value for module in model.modules() for value in (vars(module), *vars(module).values()))
    with ExitStack() as stack:
        for value in chain(attributes, model.parameters(), model.buffers()):
            _schedule_restore(stack, value)
        yield


def _schedule_restore(stack: ExitStack, value: Any) -> None:
    """Values are restored in place, since a hook or another module may hold a reference to them."""
    match value:
        case Tensor() if _is_writable(value):
            stack.callback(value.detach().copy_, value.detach().clone())
        case np.ndarray() if value.flags.writeable:
            stack.callback(np.copyto, value, value.copy())
        case list():
            stack.callback(value.__setitem__, slice(None), value.copy())
        case dict() | set():
            stack.callback(value.update, value.copy())
            stack.callback(value.clear)  # callbacks run in reverse order
        case torch.Generator() | np.random.RandomState():
            generator: Any = value
            stack.callback(generator.set_state, generator.get_state())
        case np.random.Generator():
            stack.callback(setattr, value.bit_generator, "state", value.bit_generator.state)
        case random.Random():
            stack.callback(value.setstate, value.getstate())


def _is_writable(tensor: Tensor) -> bool:
    """Not a sparse tensor, an expanded view, or a tensor from inference mode."""
    if tensor.layout != torch.strided or tensor.is_inference():
        return False
    return all(stride or size == 1 for stride, size in zip(tensor.stride(), tensor.shape, strict=True))
