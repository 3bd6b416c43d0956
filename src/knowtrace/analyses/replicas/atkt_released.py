"""LEAKS deliberately, and is used only by the audit: ATKT as its authors released it.

The attention's softmax runs over the whole sequence, so the norm of the context depends on the answer
being predicted, on later answers and skills, and on the length.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from knowtrace.data.encoded import Catalogue
from knowtrace.models.atkt import ATKT, ATKTSettings
from knowtrace.models.base import Batch
from knowtrace.models.layers.tables import IndexedTensor


class ATKTReleasedSettings(ATKTSettings):
    sees_padding: bool = False  # pad every sequence to the window and let the softmax cover that too


class ATKTReleased(ATKT):
    Settings = ATKTReleasedSettings
    settings: ATKTReleasedSettings

    def __init__(self, settings: ATKTReleasedSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.padding = nn.Parameter(torch.zeros(self.input_weights.in_features))

    def _pad_batch(self, batch: Batch) -> Batch:
        return batch.pad_to_width(self.settings.window) if self.settings.sees_padding else batch

    def embed_answers(self, batch: Batch) -> IndexedTensor:
        table, indices = super().embed_answers(batch)
        if not self.settings.sees_padding:
            return IndexedTensor(table, indices)
        return IndexedTensor(torch.cat([table, self.padding[None]]), torch.where(batch.real, indices, len(table)))

    def compute_normaliser(self, weights: Tensor, batch: Batch) -> Tensor:
        is_included = batch.real | ~batch.real[:, :1]  # a row that is all padding must not divide by zero
        return (weights if self.settings.sees_padding else weights * is_included[..., None]).sum(1, keepdim=True)

    def forward(self, batch: Batch) -> Tensor:
        return super().forward(self._pad_batch(batch))[:, : batch.real.shape[1]]

    def losses(self, batch: Batch) -> Iterator[Tensor]:
        return super().losses(self._pad_batch(batch))
