"""`tally`'s features of a student's pace. A step reads its own `gap`, and the earlier steps' other time columns."""

import math

import numpy as np

from knowtrace.data.columns import MIN_BREAK_SECONDS, QUERY
from knowtrace.kernels.bridge import jit_kernel

# A student's clock is a float64 row: the last answer's time, and then the features, which are all 0 without times.
CLOCK_SIZE = 7
TIME, LAST_GAP, FAST_PACE, SLOW_PACE, LAST_DURATION, FAST_DURATION, SLOW_DURATION = range(CLOCK_SIZE)
PACE_FEATURE_COUNT = CLOCK_SIZE - 1
FAST_FACTOR, SLOW_FACTOR = 0.3, 0.05


@jit_kernel
def scan_clocks(
    clocks: np.ndarray,
    students: np.ndarray,
    correct: np.ndarray,
    gaps: np.ndarray,
    hidden_gaps: np.ndarray,
    durations: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's times [N, 2], as known before and after its answer, and its features [N, PACE_FEATURE_COUNT].

    Each row that is not a `QUERY` advances its student's row of `clocks`.
    """
    times, features = np.empty((len(correct), 2)), np.empty((len(correct), PACE_FEATURE_COUNT), np.float32)
    for row in range(len(correct)):
        clock, full_gap = clocks[students[row]], np.float64(gaps[row]) + hidden_gaps[row]
        times[row, 0], times[row, 1], features[row] = clock[TIME] + gaps[row], clock[TIME] + full_gap, clock[1:]
        if correct[row] != QUERY:
            pace, duration = math.log1p(min(full_gap, MIN_BREAK_SECONDS)), math.log1p(durations[row])
            clock[TIME], clock[LAST_GAP], clock[LAST_DURATION] = times[row, 1], math.log1p(full_gap), duration
            clock[FAST_PACE] += FAST_FACTOR * (pace - clock[FAST_PACE])
            clock[SLOW_PACE] += SLOW_FACTOR * (pace - clock[SLOW_PACE])
            clock[FAST_DURATION] += FAST_FACTOR * (duration - clock[FAST_DURATION])
            clock[SLOW_DURATION] += SLOW_FACTOR * (duration - clock[SLOW_DURATION])
    return times, features
