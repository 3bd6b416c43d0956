"""One update of a model's weights. Nothing here copies a value to the host, so the host never waits for a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from knowtrace.models.base import Batch, Model
from knowtrace.training.batches import BatchLoader, WindowGroup, Windows
from knowtrace.training.devices import use_precision


class TrainStep:
    """Fused Adam, and a running average of the weights if the model's settings ask for one."""

    def __init__(self, model: Model, steps_per_epoch: int = 1) -> None:
        settings, self.model = model.settings, model
        self.weights = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.device = next(chain(model.parameters(), model.buffers(), [torch.empty(0)])).device
        self.optimiser = torch.optim.Adam(
            [{"params": self.weights}],  # a group may be empty
            settings.learning_rate,
            weight_decay=settings.weight_decay,
            decoupled_weight_decay=settings.decoupled_decay,
            fused=True,
        )
        self.average = [weight.detach().clone() for weight in self.weights if settings.average_epochs]
        self.average_rate = 1 / (1 + settings.average_epochs * steps_per_epoch)

    def __call__(self, batch: Batch, rows: Tensor, weight: Tensor | float = 1.0) -> Tensor:
        """Update the weights on `batch`, with the loss scaled by `weight`. Returns the objective's first term."""
        self.optimiser.zero_grad()
        terms = []
        with use_precision(self.device, self.model.settings.mixed_precision):
            for term in self.model.compute_losses_at_rows(batch, rows):
                if self.weights:
                    with use_precision(self.device, False):
                        (weight * term).backward()
                terms.append(term.detach())
        self.optimiser.step()
        # torch's `AveragedModel` copies the whole model and makes the host wait for a GPU in each update.
        if self.average:
            torch._foreach_lerp_(self.average, [weight.detach() for weight in self.weights], self.average_rate)
        return terms[0]

    def run_epoch(self, loader: BatchLoader, windows: Windows, groups: list[WindowGroup]) -> Iterator[Tensor]:
        """Update the weights on each group, and yield the weighted sum of the losses so far."""
        # Batches of short histories score fewer answers. Weighting by that keeps every answer equal.
        scored = windows.scored
        counts = torch.tensor([scored[group.windows].sum() for group in groups], device=loader.device)
        weights = (counts / counts.sum() * len(groups)).float()
        total = torch.zeros((), device=loader.device)
        for (batch, rows), weight in zip(loader.iterate_batches(windows, groups), weights, strict=True):
            total += weight * self(batch, rows, weight)
            yield total

    def set_seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    def close(self) -> None:
        """Release what the steps hold on the device."""

    def set_learning_rate(self, rate: float) -> None:
        self.optimiser.param_groups[0]["lr"] = rate

    @contextmanager
    def use_averaged_weights(self) -> Iterator[None]:
        """Swap the averaged weights into the model for the duration of the block."""

        def swap_weights() -> None:
            for weight, average in zip(self.weights, self.average, strict=False):
                current = weight.detach().clone()
                weight.detach().copy_(average)
                average.copy_(current)

        swap_weights()
        yield
        swap_weights()

    def state_dict(self) -> dict[str, Any]:
        return {
            "weights": self.model.state_dict(),
            "moments": self.optimiser.state_dict()["state"],
            "average": self.average,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["weights"])
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state["moments"]})
        self.average = [tensor.to(self.device) for tensor in state["average"]]
