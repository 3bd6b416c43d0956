"""The per-answer feature columns of a study's dataset: time gaps, durations, and the columns that it declares."""

import numpy as np
import polars as pl

from knowtrace.data.columns import DURATION, GAP, HIDDEN_GAP, Column, split_time_gaps
from knowtrace.data.readers.raw import FEATURE_PREFIX, RawLog
from knowtrace.data.timing import compute_elapsed_seconds, find_resolution_seconds, has_joint_submissions


def build_features(rows: pl.DataFrame, log: RawLog) -> dict[Column, np.ndarray]:
    """A float32 array per column that `log` has data for. `rows` are `log.rows`, ordered by student."""
    features: dict[Column, np.ndarray] = {}
    if "time" in log.rows:
        elapsed_seconds = compute_elapsed_seconds(rows)
        resolution_seconds = find_resolution_seconds(elapsed_seconds)
        joint_submissions = "bundle" not in rows and has_joint_submissions(rows, resolution_seconds)
        gaps = split_time_gaps(elapsed_seconds, log.time_marks, resolution_seconds, joint_submissions)
        features |= {column: gaps[column.name] for column in (GAP, HIDDEN_GAP)}
    if "duration" in rows:
        features[DURATION] = rows["duration"].fill_null(0).clip(lower_bound=0).cast(pl.Float32).to_numpy()
    if "bundle" in rows and rows.height:
        _defer_to_end_of_bundle(features, rows)
    for column in log.declared_features:
        features[column] = rows[FEATURE_PREFIX + column.name].cast(pl.Float32).to_numpy()
    return features


def _defer_to_end_of_bundle(features: dict[Column, np.ndarray], rows: pl.DataFrame) -> None:
    """A bundle's first submission time and its shared duration include the time spent on its later questions."""
    bundle_sizes = rows.select(pl.struct("student", "bundle").rle().struct["len"]).to_series().cast(pl.Int64).to_numpy()
    ends = np.cumsum(bundle_sizes)
    hidden_gap, duration = np.zeros((2, rows.height), np.float32)
    hidden_gap[ends - 1] = np.add.reduceat(features[HIDDEN_GAP], ends - bundle_sizes)
    duration[ends - 1] = features[DURATION][ends - 1]
    features |= {HIDDEN_GAP: hidden_gap, DURATION: duration}
