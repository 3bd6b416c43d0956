"""The question and skill ids of a fitted model, and the out-of-vocabulary (OOV) buckets for all other ids."""

import zlib
from collections import Counter
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from knowtrace.config.validation import StrictModel
from knowtrace.data.columns import QUERY, TIME_FEATURES, Availability, Column
from knowtrace.data.encoded import Catalogue, Dataset
from knowtrace.data.logs.conventions import Conventions
from knowtrace.data.logs.skills import ESCAPED_SEMICOLON, NO_SKILL
from knowtrace.data.readers.raw import FEATURE_PREFIX

# Unseen questions are hashed into this many buckets, so that two consecutive ones seldom look like a retry.
OOV_BUCKET_COUNT = 32
OOV_DROPOUT_RATE = 0.02  # the fraction of (student, question) pairs that train a bucket instead of the question
PROBE_QUESTION_COUNT = 5
OOV_ID = "(unseen)"


class EncodedItem(NamedTuple):
    """A question and its skill set as the model's indices."""

    question: int
    joint_skill: int
    unseen_question: bool
    unseen_skills: bool


class ItemCounts(StrictModel):
    """The training answers to each question or skill set, and how many of them were correct."""

    answers: list[int]
    correct: list[int]

    @classmethod
    def from_answers(cls, answers: pl.DataFrame, ids: pl.Series) -> ItemCounts:
        """The counts of `ids`, in that order, in the column of `answers` that has their name."""
        counts = answers.group_by(ids.name).agg(pl.len(), pl.col("correct").sum())
        counts = ids.to_frame().join(counts, ids.name, how="left", maintain_order="left").fill_null(0)
        return cls(answers=counts["len"].to_list(), correct=counts["correct"].to_list())


class Vocabulary(StrictModel):
    """Questions and skill sets are sorted by descending answer count. The OOV buckets take the indices after them."""

    questions: list[str]
    question_skills: list[int]  # the index of each question's most frequent skill set
    skill_sets: list[str]  # each is its sorted skills, joined by semicolons
    question_counts: ItemCounts | None = None  # None in format 1
    skill_set_counts: ItemCounts | None = None
    features: dict[str, Availability] = {}  # `Catalogue.features`

    @classmethod
    def from_answers(cls, answers: pl.DataFrame, conventions: Conventions) -> Vocabulary:
        """`answers` are the training students' rows of `Log.answers`, with no missing skills."""

        def sort_by_count(rows: pl.DataFrame, *keys: str) -> pl.DataFrame:
            return rows.group_by(keys).len().sort("len", *keys, descending=[True] + [False] * len(keys))

        skill_sets = sort_by_count(answers, "skills")["skills"]
        pairs = sort_by_count(answers.drop_nulls("question"), "question", "skills")
        pairs = pairs.unique("question", keep="first", maintain_order=True)
        indices = pairs["skills"].replace_strict(skill_sets, range(len(skill_sets)), return_dtype=pl.Int64)
        return cls(
            questions=pairs["question"].to_list(),
            question_skills=indices.to_list(),
            skill_sets=skill_sets.to_list(),
            question_counts=ItemCounts.from_answers(answers, pairs["question"]),
            skill_set_counts=ItemCounts.from_answers(answers, skill_sets),
            features={column.name: column.known for column in conventions.features},
        )

    @property
    def feature_columns(self) -> tuple[Column, ...]:
        return tuple(Column(name, known) for name, known in self.features.items())

    @property
    def declared_features(self) -> list[Column]:
        """The features that are columns of the log itself, as a study's `datasets.NAME.features` declares them."""
        return [column for column in self.feature_columns if column not in TIME_FEATURES]

    @cached_property
    def sets_by_skill(self) -> dict[str, list[int]]:
        """For each skill, the indices of the skill sets that contain it."""
        sets_by_skill: dict[str, list[int]] = {}
        for set_index, skill_set in enumerate(self.skill_sets):
            for skill in skill_set.split(";"):
                sets_by_skill.setdefault(skill, []).append(set_index)
        return sets_by_skill

    @cached_property
    def catalogue(self) -> Catalogue:
        skill_indices = {skill: index for index, skill in enumerate(self.sets_by_skill)}
        sets = [[skill_indices[skill] for skill in skill_set.split(";")] for skill_set in self.skill_sets]
        sets.append([len(skill_indices)])  # the OOV skill
        skill_count, max_set_size = len(skill_indices) + 1, max(map(len, sets))
        members = np.array([sorted(skills) + [skill_count] * (max_set_size - len(skills)) for skills in sets])
        question_sets = self.question_skills + [len(sets) - 1] * OOV_BUCKET_COUNT if self.questions else []
        edges = [(question, skill) for question, set_index in enumerate(question_sets) for skill in sets[set_index]]
        if question_sets:  # graph models need an edge at every skill, also at one in no question's most frequent set
            isolated_skills = {*range(skill_count)} - {skill for _, skill in edges}
            edges += [(len(question_sets) - 1, skill) for skill in sorted(isolated_skills)]
        return Catalogue(
            len(question_sets),
            skill_count,
            members,
            np.array(edges, np.int64).reshape(-1, 2),
            features=self.feature_columns,
            question_ids=(*self.questions, *[OOV_ID] * (len(question_sets) - len(self.questions))),
            skill_ids=(*(skill.replace(ESCAPED_SEMICOLON, ";") for skill in skill_indices), OOV_ID),
        )

    @cached_property
    def _question_indices(self) -> dict[str | None, int]:
        return {question: index for index, question in enumerate(self.questions)}

    @cached_property
    def _question_sets(self) -> np.ndarray:
        return np.array(self.question_skills, np.int64)

    @cached_property
    def _set_indices(self) -> dict[str, int]:
        return {skill_set: index for index, skill_set in enumerate(self.skill_sets)}

    def encode_item(self, question: str | None, skills: str | None) -> EncodedItem:
        """`skills` is a joined set, and defaults to the question's. An unseen set maps to the nearest known one."""
        question_index = self._question_indices.get(question)
        if skills is None:
            skills = NO_SKILL if question_index is None else self.skill_sets[self.question_skills[question_index]]
        set_index = self._set_indices.get(skills)
        bucket = len(self.questions) + zlib.crc32(f"{question}".encode()) % OOV_BUCKET_COUNT if self.questions else 0
        return EncodedItem(
            question=bucket if question_index is None else question_index,
            joint_skill=self._find_nearest_set(skills) if set_index is None else set_index,
            unseen_question=question_index is None and (question is not None or bool(self.questions)),
            unseen_skills=set_index is None,
        )

    def _find_nearest_set(self, skills: str) -> int:
        """The set with the largest overlap, then the smallest, then the most frequent. With no overlap, the OOV set."""
        overlaps = Counter(index for skill in skills.split(";") for index in self.sets_by_skill.get(skill, ()))
        return min(
            overlaps,
            key=lambda index: (-overlaps[index], self.skill_sets[index].count(";"), index),
            default=len(self.skill_sets),
        )

    def encode(self, answers: pl.DataFrame) -> tuple[Dataset, pl.DataFrame]:
        """`answers` as a dataset, and the columns `unseen_question` and `unseen_skills` of each row.

        `answers` is `Log.answers` with a column for each of `features`, which `reading.add_feature_columns` adds.
        """
        items = answers.select("question", "skills")
        distinct_items = items.unique()
        encoded = pl.DataFrame(
            [self.encode_item(*item) for item in distinct_items.iter_rows()], EncodedItem._fields, orient="row"
        ).rename({"question": "question_index"})
        rows = items.join(
            distinct_items.hstack(encoded), items.columns, how="left", nulls_equal=True, maintain_order="left"
        )
        starts = np.append(0, answers["student"].rle().struct["len"].cast(pl.Int64).to_numpy().cumsum())
        columns = {
            "question": rows["question_index"].to_numpy(writable=True),
            "joint_skill": rows["joint_skill"].to_numpy(writable=True),
            "correct": answers["correct"].cast(pl.Int64).fill_null(QUERY).to_numpy(writable=True),
            **{name: answers[FEATURE_PREFIX + name].to_numpy(writable=True) for name in self.features},
        }
        return Dataset.from_columns(self.catalogue, starts, columns), rows.select("unseen_question", "unseen_skills")

    def apply_oov_dropout(self, dataset: Dataset, students: np.ndarray, seed: int) -> None:
        """In place, map a sample of the questions and skill sets of `students` to OOV buckets, which trains those."""
        random, student = np.random.default_rng(seed), np.repeat(np.arange(len(dataset.lengths)), dataset.lengths)
        rows = np.flatnonzero(np.isin(student, students))
        targets = [(dataset.joint_skill, len(self.skill_sets), 1, OOV_DROPOUT_RATE / 2)]
        if self.questions:
            targets.append((dataset.question, len(self.questions), OOV_BUCKET_COUNT, OOV_DROPOUT_RATE))
        for ids, known_count, bucket_count, rate in targets:
            pairs, pair_of_row = np.unique(
                student[rows] * (known_count + bucket_count) + ids[rows], return_inverse=True
            )
            dropped_rows = rows[(random.random(len(pairs)) < rate)[pair_of_row]]
            ids[dropped_rows] = known_count + ids[dropped_rows] % bucket_count

    def get_probe_items(self, skill: str) -> list[tuple[int, int]]:
        """The (question, joint skill) pairs that measure `skill`: its most answered questions, or its smallest set."""
        questions = np.flatnonzero(np.isin(self._question_sets, self.sets_by_skill.get(skill, ()))).tolist()
        if counts := self.question_counts:
            questions.sort(key=lambda question: -counts.answers[question])
        items = [(question, self.question_skills[question]) for question in questions[:PROBE_QUESTION_COUNT]]
        return items or [self.encode_item(None, skill)[:2]]
