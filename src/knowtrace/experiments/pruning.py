"""Stopping a tuning trial that is not on course to beat the best earlier one."""

from collections.abc import Sequence

from knowtrace.experiments.procedure import Procedure
from knowtrace.models.base import Schedule
from knowtrace.training.trainer import TrainingHistory

TREND_EPOCHS = 3  # the recent gain is measured over this many epochs
TREND_REPEATS = 2  # and is assumed to recur this many times


def is_out_of_reach(target_auc: float, aucs: Sequence[float]) -> bool:
    """Whether the validation curve `aucs`, extrapolated linearly, stays below `target_auc`.

    Comparing trials at equal epochs, as a median pruner does, would instead prune every low learning rate.
    """
    if len(aucs) <= TREND_EPOCHS:
        return False
    recent_gain = max(aucs) - max(aucs[:-TREND_EPOCHS])
    return max(aucs) + TREND_REPEATS * recent_gain < target_auc


class PrunedProcedure(Procedure):
    target_auc: float

    def should_stop(self, settings: Schedule, history: TrainingHistory) -> bool:
        aucs = [epoch.valid_auc for epoch in history.epochs]
        return super().should_stop(settings, history) or is_out_of_reach(self.target_auc, aucs)
