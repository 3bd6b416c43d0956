"""LEAKS deliberately, and is used only by the audit: AKT as it was released before December 2020.

γ is a softmax over the whole sequence that is masked only afterwards, so the size of the distance D
depends on later skills and answers, and on the length.
"""

import torch
from torch import Tensor, nn

from knowtrace.data.encoded import Catalogue
from knowtrace.kernels.attention.reference import MASKED
from knowtrace.models.akt import AKT
from knowtrace.models.base import Batch
from knowtrace.models.layers.attention import Layout
from knowtrace.models.layers.monotonic import AKTSettings, MonotonicAttention


class AKTUnfixedSettings(AKTSettings):
    sees_padding: bool = False  # pad every sequence to the window and let γ cover that too, as released


class UnfixedAttention(MonotonicAttention):
    def compute_decay_rates(self, k: Tensor, real: Tensor) -> Tensor:
        """This γ is the causal γ times the softmax mass on unmasked keys, so D scales by that mass's square root."""
        with torch.no_grad():
            heads = k.float().transpose(1, 2)
            gamma = (heads @ heads.mT * k.shape[-1] ** -0.5).float().masked_fill_(~real[:, None, None], MASKED)
            unmasked_mass = gamma.softmax(-1).tril_(-int(self.strict)).sum(-1)
        return super().compute_decay_rates(k, real) * unmasked_mass.sqrt()


class AKTUnfixed(AKT):
    Settings = AKTUnfixedSettings
    settings: AKTUnfixedSettings
    attention = UnfixedAttention

    def __init__(self, settings: AKTUnfixedSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.padding = nn.Parameter(torch.randn(settings.embedding))

    def forward(self, batch: Batch) -> Tensor:
        if not self.settings.sees_padding:
            return super().forward(batch)
        padded = batch.pad_to_width(self.settings.window)
        x = torch.where(padded.real[..., None], self.c(padded.skill), self.padding)
        logits = self.network(x, x + self.g(padded.correct), Layout(torch.ones_like(padded.real)))
        return logits[:, : batch.real.shape[1]]
