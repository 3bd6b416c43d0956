"""How often linked rows agree with their sources. Only `fit` looks at this, and for the whole file at once."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

Verdict = Literal["copies", "retries", "ambiguous"]

MAX_COPY_DISAGREEMENT = 0.005
# Persistence is P(correct | the source is correct) − P(correct | the source is wrong). It is 1 for copies. For the
# repeats of a question in the seven public datasets it is at most 0.5.
MAX_RETRY_PERSISTENCE = 0.65
MAX_EXCESS_PERSISTENCE = 0.25  # of close repeats over the same file's distant repeats
MIN_SOURCES_PER_VALUE = 3
# Evidence is the number of disagreements that independent answers would show. Retries show about 0.6 of them.
CERTAIN_EVIDENCE, SUSPICIOUS_EVIDENCE = 17, 8


@dataclass(frozen=True)
class Agreement:
    counts: np.ndarray  # [source's answer, linked row's answer]
    correct_rate: float

    @classmethod
    def measure(cls, correct: np.ndarray, sources: np.ndarray) -> Self:
        linked = np.flatnonzero(sources != np.arange(len(sources)))
        counts = np.bincount(2 * correct[sources[linked]] + correct[linked], minlength=4).reshape(2, 2)
        return cls(counts, float(correct.mean()))

    @property
    def pair_count(self) -> int:
        return int(self.counts.sum())

    @property
    def disagreement_count(self) -> int:
        return self.pair_count - int(self.counts.trace())

    @property
    def evidence(self) -> float:
        return float(self.counts.sum(1) @ [self.correct_rate, 1 - self.correct_rate])

    @property
    def has_both_values(self) -> bool:
        return bool(self.counts.sum(1).min() >= MIN_SOURCES_PER_VALUE)

    def estimate_persistence(self) -> tuple[float, float]:
        """With its standard error. One pseudo-count per cell keeps small samples from looking certain."""
        totals = self.counts.sum(1) + 2
        rates = (self.counts[:, 1] + 1) / totals
        return float(rates[1] - rates[0]), float(np.sqrt((rates * (1 - rates) / totals).sum()))

    def judge(self, certain_evidence: float = CERTAIN_EVIDENCE) -> Verdict:
        if self.disagreement_count <= MAX_COPY_DISAGREEMENT * self.pair_count:
            if not certain_evidence or (self.evidence >= certain_evidence and self.has_both_values):
                return "copies"
            if self.evidence >= SUSPICIOUS_EVIDENCE:
                return "ambiguous"
        persistence, error = self.estimate_persistence()
        return "ambiguous" if persistence - 2 * error > MAX_RETRY_PERSISTENCE else "retries"

    def exceeds(self, baseline: Self) -> bool:
        """Whether these pairs agree far more often than the pairs of `baseline`, as when only some are copies."""
        persistence, error = self.estimate_persistence()
        baseline_persistence, baseline_error = baseline.estimate_persistence()
        excess = persistence - max(baseline_persistence, 0) - 2 * np.hypot(error, baseline_error)
        return bool(excess > MAX_EXCESS_PERSISTENCE)
