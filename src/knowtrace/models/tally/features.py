"""`tally`'s input features, computed on the host: for whole histories, or incrementally from a `State`."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from knowtrace.data.columns import DURATION, QUERY, TIME_FEATURES
from knowtrace.data.encoded import Catalogue, Dataset
from knowtrace.models.base import Batch, State
from knowtrace.models.layers.state import find_table_rows, init_table
from knowtrace.models.tally import clock, patterns, tallies
from knowtrace.models.tally.difficulty import (
    DESCRIPTOR_COUNT,
    FIRST_CONTEXT,
    Difficulty,
    compute_context,
    compute_items_and_contexts,
)
from knowtrace.models.tally.settings import TallySettings
from knowtrace.models.tally.tables import Scaling, Tables

NO_ITEM = -1
TABLE_FOLD_COUNT = 5  # training answers get out-of-fold features
# The shares of training students without times and without durations, which later logs and live students may omit.
TIME_DROPOUT_RATE, DURATION_DROPOUT_RATE = 0.1, 0.2

Columns = Mapping[str, np.ndarray]  # with the keys of `Dataset.columns`


class FeatureExtractor:
    """Features are float32 [..., feature_count]: the descriptors, tallies, pattern features and time features."""

    def __init__(self, settings: TallySettings, catalogue: Catalogue) -> None:
        self.settings, self.catalogue, self.keys = settings, catalogue, tallies.AccumulatorKeys(catalogue)
        self.reads_times = settings.times and (catalogue.has_times or DURATION in catalogue.features)
        self.feature_count = DESCRIPTOR_COUNT + tallies.TALLY_COUNT + settings.patterns * patterns.PATTERN_FEATURE_COUNT
        self.feature_count += self.reads_times * (tallies.SCOPE_COUNT + clock.PACE_FEATURE_COUNT)
        # The size of each student's float64 rows, by their name in a `State`.
        self.row_sizes = {"clock": clock.CLOCK_SIZE} if self.reads_times else {}
        if settings.patterns:
            self.row_sizes |= {"pattern_cursor": patterns.CURSOR_SIZE, "pattern_averages": patterns.AVERAGE_STATE_SIZE}

    def fit_tables(self, training: Dataset) -> tuple[Tables, np.ndarray]:
        """The tables, and the features of `training`. As a test answer's, those use only other students' statistics."""
        students, random = np.arange(len(training.lengths)), np.random.default_rng(self.settings.seed)
        difficulty, pattern_table = self._fit_statistics(training)
        threshold = pattern_table.find_size_threshold()
        pattern_table = pattern_table.select_common(threshold)
        if self.reads_times:
            draws = np.repeat(random.random(len(students)), training.lengths)
            rates = {
                name: DURATION_DROPOUT_RATE if name == DURATION.name else TIME_DROPOUT_RATE
                for name in training.features
            }
            training = replace(
                training, features={name: x * (draws >= rates[name]) for name, x in training.features.items()}
            )
        features = np.zeros((len(training.correct), self.feature_count), np.float32)
        for fold in range(TABLE_FOLD_COUNT):
            in_fold = students % TABLE_FOLD_COUNT == fold
            fold_difficulty, fold_patterns = self._fit_statistics(training.select_students(students[~in_fold]))
            fold_tables = Tables(fold_difficulty, fold_patterns.select_common(threshold), None)
            fold_features = self.compute_for_dataset(training.select_students(students[in_fold]), fold_tables, random)
            features[np.repeat(in_fold, training.lengths)] = fold_features
        scaling = Scaling.fit(features) if self.settings.standardise else None
        if scaling:
            scaling.apply(features)
        return Tables(difficulty, pattern_table if self.settings.patterns else None, scaling), features

    def _fit_statistics(self, dataset: Dataset) -> tuple[Difficulty, patterns.PatternTable]:
        difficulty = Difficulty.fit(dataset, self.settings.correct_for_ability)
        if not self.settings.patterns:
            return difficulty, patterns.PatternTable.make_empty()
        item, context = compute_items_and_contexts(dataset)
        logits = difficulty.compute_descriptors(dataset.joint_skill, item, context)[:, 0]
        return difficulty, patterns.PatternTable.fit(dataset, item, logits)

    def compute_for_dataset(
        self, dataset: Dataset, tables: Tables, dropout_random: np.random.Generator | None = None
    ) -> np.ndarray:
        """The features of every row. A `QUERY` row has features, but affects no other row's."""
        student_count, (item, context) = len(dataset.lengths), compute_items_and_contexts(dataset)
        student = np.repeat(np.arange(student_count), dataset.lengths)
        rows = {name: np.zeros((student_count, size)) for name, size in self.row_sizes.items()}
        descriptors = tables.difficulty.compute_descriptors(dataset.joint_skill, item, context)
        times, extras = self._scan_rows(rows, student, dataset.columns, item, descriptors[:, 0], tables, dropout_random)
        columns = dataset.joint_skill, item, context // 2, dataset.correct, descriptors[:, 0], times
        return self._join(
            descriptors, tallies.compute_history_tallies(self.keys, dataset.starts, *columns), extras, tables
        )

    def compute_for_batch(self, batch: Batch, tables: Tables) -> np.ndarray:
        """[B, T, feature_count], with zeros on padding, which may be anywhere in a row."""
        real = batch.real.cpu().numpy()
        columns = {name: values[real.ravel()] for name, values in self.get_columns(batch).items()}
        dataset = Dataset.from_columns(self.catalogue, np.append(0, real.sum(1).cumsum()), columns)
        features = np.zeros((*real.shape, self.feature_count), np.float32)
        features[real] = self.compute_for_dataset(dataset, tables)
        return features

    @staticmethod
    def get_columns(batch: Batch) -> dict[str, np.ndarray]:
        """Flat arrays on the host."""
        tensors = {"question": batch.question, "joint_skill": batch.skill, "correct": batch.correct, **batch.features}
        return {name: tensor.numpy(force=True).ravel() for name, tensor in tensors.items()}

    def init_state(self, batch_size: int) -> State:
        """CPU tensors. `cursor` holds each student's answer count, previous item and previous answer."""
        empty_accumulator = torch.zeros(tallies.ACCUMULATOR_SIZE, dtype=torch.float64)
        cursor = torch.tensor([0, NO_ITEM, FIRST_CONTEXT]).repeat(batch_size, 1)
        rows = {name: torch.zeros(batch_size, size, dtype=torch.float64) for name, size in self.row_sizes.items()}
        return init_table("accumulators", empty_accumulator, batch_size) | {"cursor": cursor} | rows

    def compute_from_state(self, state: State, columns: Columns, tables: Tables, is_answer: bool) -> np.ndarray:
        """The features [B·K, feature_count] of K next steps per student, whose `columns` are [B·K].

        With `is_answer`, K is 1, and the steps are added to `state`.
        """
        cursor, joint_skill = state["cursor"].numpy(), columns["joint_skill"]
        item = columns["question"] if self.catalogue.questions else joint_skill
        student = np.arange(len(cursor)).repeat(len(item) // len(cursor))
        steps, previous_item, previous_correct = cursor[student].T
        context = compute_context(item, previous_item, previous_correct)
        descriptors = tables.difficulty.compute_descriptors(joint_skill, item, context)

        rows = {name: state[name].numpy() for name in self.row_sizes}
        if any(rows[name].shape != (len(cursor), size) for name, size in self.row_sizes.items()):
            raise ValueError(f"the state's rows per student do not have the sizes {self.row_sizes}")
        correct = columns["correct"] if is_answer else np.full(len(item), QUERY)
        times, extras = self._scan_rows(rows, student, {**columns, "correct": correct}, item, descriptors[:, 0], tables)

        keys = self.keys.get_keys(joint_skill, item)
        indices = find_table_rows(state, "accumulators", keys.reshape(len(cursor), -1), insert=is_answer)
        accumulators = state["accumulators.rows"].numpy().reshape(-1, tallies.ACCUMULATOR_SIZE)
        step_columns = steps, self.keys.skill_counts[joint_skill], context // 2, correct, descriptors[:, 0], times
        step_tallies = tallies.compute_step_tallies(accumulators, indices.reshape(keys.shape), *step_columns)
        if is_answer:
            cursor[:, 0], cursor[:, 1], cursor[:, 2] = steps + 1, item, correct
        return self._join(descriptors, step_tallies, extras, tables)

    def _scan_rows(
        self,
        rows: Mapping[str, np.ndarray],
        student: np.ndarray,
        columns: Columns,
        item: np.ndarray,
        logits: np.ndarray,
        tables: Tables,
        dropout_random: np.random.Generator | None = None,
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Each step's times [N, 2], and its pattern and pace features. Answers update their student's `rows`."""
        correct, times, features = np.ascontiguousarray(columns["correct"]), np.zeros((len(item), 2)), []
        if self.settings.patterns and tables.patterns:
            cursors, joint_skill = rows["pattern_cursor"], columns["joint_skill"]
            keys, recent_features = patterns.scan_cursors(cursors, student, item, joint_skill, correct, logits)
            if dropout_random:
                patterns.apply_pattern_dropout(keys, dropout_random)
            features += [recent_features, tables.patterns.look_up(rows["pattern_averages"], student, keys, correct)]
        if self.reads_times:
            zeros = np.zeros(len(item), np.float32)
            time_columns = (np.ascontiguousarray(columns.get(column.name, zeros)) for column in TIME_FEATURES)
            times, pace_features = clock.scan_clocks(rows["clock"], student, correct, *time_columns)
            features.append(pace_features)
        return times, features

    def _join(
        self, descriptors: np.ndarray, scope_features: np.ndarray, extras: list[np.ndarray], tables: Tables
    ) -> np.ndarray:
        counts = scope_features[..., : tallies.FEATURES_PER_SCOPE].reshape(len(descriptors), tallies.TALLY_COUNT)
        elapsed_times = [scope_features[..., tallies.ELAPSED_TIME]] * self.reads_times
        features = np.concatenate([descriptors, counts, *extras, *elapsed_times], 1)
        if tables.scaling:
            tables.scaling.apply(features)
        return features
