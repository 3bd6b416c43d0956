"""Launching Triton kernels."""

import threading
from typing import Any

import torch
from torch import Tensor

_LAUNCH_LOCK = threading.Lock()


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    """Launch `kernel` on the device of its first argument, a tensor."""
    # Triton loads a kernel on its first launch, which is not thread-safe.
    with _LAUNCH_LOCK, torch.cuda.device_of(arguments[0]):
        kernel[grid](*arguments, **options)


def needs_gradient(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
