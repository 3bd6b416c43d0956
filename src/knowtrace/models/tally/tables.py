"""What `tally` estimates from the training students before it trains."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from knowtrace.models.tally.difficulty import Difficulty
from knowtrace.models.tally.patterns import PatternTable

MIN_STD = 0.01
MAX_STANDARD_SCORE = 8  # bounds the effect of a value that training never saw


class Scaling(NamedTuple):
    """Standardises every feature except the first, which stays a logit."""

    offset: np.ndarray
    factor: np.ndarray

    @classmethod
    def make_identity(cls, feature_count: int) -> "Scaling":
        return cls(np.zeros(feature_count, np.float32), np.ones(feature_count, np.float32))

    @classmethod
    def fit(cls, features: np.ndarray) -> "Scaling":
        """A constant feature is set to 0, because its weights are never trained."""
        std, mean = (x.numpy() for x in torch.std_mean(torch.from_numpy(features), 0, correction=0))
        scaling = cls(mean, (std > 0) / (std + np.float32(MIN_STD)))
        scaling.offset[0], scaling.factor[0] = 0, 1
        return scaling

    def apply(self, features: np.ndarray) -> None:
        """In place."""
        features -= self.offset
        features *= self.factor
        features.clip(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE, features)


class Tables(NamedTuple):
    difficulty: Difficulty
    patterns: PatternTable | None
    scaling: Scaling | None


class HostTable[T: (PatternTable, Scaling)](nn.Module):
    """Arrays that are saved with the weights. Unlike buffers, they stay on the host and may change their length."""

    def __init__(self, arrays: T | None) -> None:
        super().__init__()
        self.arrays: T | None = arrays

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        if self.arrays:
            destination.update({prefix + name: torch.from_numpy(x) for name, x in self.arrays._asdict().items()})

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, metadata: Any, strict: bool, missing_keys: list[str], *_: Any
    ) -> None:
        if self.arrays is None:
            return
        for name, array in self.arrays._asdict().items():
            if (tensor := state_dict.get(prefix + name)) is None:
                missing_keys.append(prefix + name)
            else:
                self.arrays = self.arrays._replace(**{name: tensor.numpy(force=True).astype(array.dtype)})
