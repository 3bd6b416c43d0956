"""A cleaned dataset as arrays of indices. This needs numpy and pyarrow only, so that training starts fast."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from knowtrace.config.params import FOLD_COUNT
from knowtrace.core import layout
from knowtrace.data.columns import CORE_COLUMNS, GAP, Column

OPTIONAL_TABLES = ("features", "question_features")  # in a dataset's clean directory, if it has such data
AVAILABILITY_KEY = "known"  # in the metadata of features.parquet: JSON, with "before" or "after" by column name


@dataclass(frozen=True)
class Catalogue:
    """The description of a dataset that a model is built from. It holds no answers."""

    questions: int  # 0 where the source has no question ids
    skills: int
    members: np.ndarray  # [joint skills, most skills in one]: the skills of each, padded with `skills`
    edges: np.ndarray  # [edges, 2]: a question and one of its skills
    features: tuple[Column, ...] = ()  # the per-answer columns besides `CORE_COLUMNS`
    question_ids: tuple[str, ...] = ()  # the source's id of each question index
    skill_ids: tuple[str, ...] = ()  # the source's id of each skill index in `members` and `edges`
    question_features: np.ndarray | None = None  # [questions, size] in float32, if the study declares such a table

    @property
    def joint_skills(self) -> int:
        """The number of distinct sets of skills."""
        return len(self.members)

    @property
    def columns(self) -> tuple[Column, ...]:
        return *CORE_COLUMNS, *self.features

    @property
    def has_times(self) -> bool:
        return GAP in self.features


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """Answers in order of student and step. Student i has rows starts[i] to starts[i + 1]."""

    catalogue: Catalogue
    starts: np.ndarray
    question: np.ndarray
    joint_skill: np.ndarray
    correct: np.ndarray
    features: Mapping[str, np.ndarray] = field(default_factory=dict)  # one for each of `catalogue.features`

    @classmethod
    def from_columns(cls, catalogue: Catalogue, starts: np.ndarray, columns: Mapping[str, np.ndarray]) -> "Dataset":
        """`columns` has an array for each of `catalogue.columns`."""
        core = {column.name: columns[column.name] for column in CORE_COLUMNS}
        features = {column.name: columns[column.name] for column in catalogue.features}
        return cls(catalogue=catalogue, starts=starts, features=features, **core)

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return {**{column.name: getattr(self, column.name) for column in CORE_COLUMNS}, **self.features}

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def steps(self) -> np.ndarray:
        """Each row's index in its student's history."""
        return np.arange(self.starts[-1]) - np.repeat(self.starts[:-1], self.lengths)

    def select_rows(self, rows: np.ndarray, lengths: np.ndarray) -> "Dataset":
        """Histories of `lengths`, filled in order from `rows`, which are indices or a mask."""
        columns = {name: values[rows] for name, values in self.columns.items()}
        return Dataset.from_columns(self.catalogue, np.append(0, np.cumsum(lengths)), columns)

    def get_prefix_rows(self, students: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The first `lengths[i]` rows of each `students[i]`, concatenated."""
        return np.arange(lengths.sum()) + np.repeat(self.starts[students] - (np.cumsum(lengths) - lengths), lengths)

    def select_students(self, students: np.ndarray) -> "Dataset":
        """The histories of `students`, in that order."""
        lengths = self.lengths[students]
        return self.select_rows(self.get_prefix_rows(students, lengths), lengths)

    def get_student_indices(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, rows, side="right") - 1


SplitPart = Literal["train", "valid", "test"]
SPLIT_PARTS: tuple[SplitPart, ...] = get_args(SplitPart)


@dataclass(frozen=True)
class Split:
    """The indices of one fold's students. In a split by time, a student can have answers in all three parts."""

    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray
    # For a split by time: each row's index in `SPLIT_PARTS`, or 3 for a row after the test period.
    row_parts: np.ndarray | None = None

    def contains_rows(self, part: SplitPart, rows: np.ndarray) -> np.ndarray:
        """Which of `rows`, all of them answers by the students of `part`, belong to `part`."""
        return np.ones(len(rows), bool) if self.row_parts is None else self.row_parts[rows] == SPLIT_PARTS.index(part)

    def select_training_data(self, dataset: Dataset) -> Dataset:
        """A copy of the training answers alone, so that no other answer can reach a model's weights."""
        if self.row_parts is None:
            return dataset.select_students(self.train)
        is_training = self.row_parts == 0
        return dataset.select_rows(is_training, np.add.reduceat(is_training, dataset.starts[:-1])[self.train])


def get_data_paths(name: str) -> dict[str, Path]:
    """By table, the files that training reads. An optional table is listed only if its file exists."""
    directories = {
        "answers": layout.CLEAN,
        "edges": layout.GRAPH,
        "joint_skills": layout.GRAPH,
        "folds": layout.FOLDS,
    }
    directories |= dict.fromkeys(OPTIONAL_TABLES, layout.CLEAN)
    paths = {table: directory / name / f"{table}.parquet" for table, directory in directories.items()}
    return {table: path for table, path in paths.items() if table not in OPTIONAL_TABLES or path.exists()}


def compute_data_hash(name: str) -> str:
    """Hash the arrays that training sees. Parquet bytes would not do: they change with the pyarrow version."""
    return _hash_arrays(name, get_file_signatures(name))


def get_file_signatures(name: str) -> tuple[object, ...]:
    """A memoisation key that changes whenever one of the dataset's files is rewritten."""
    statuses = {path.resolve(): path.stat() for path in get_data_paths(name).values()}
    return tuple((path, status.st_ino, status.st_ctime_ns, status.st_size) for path, status in statuses.items())


@cache
def _hash_arrays(name: str, file_signatures: tuple[object, ...]) -> str:
    dataset, digest = load_dataset(name), hashlib.sha256()
    catalogue = dataset.catalogue
    arrays = [np.array([catalogue.questions, catalogue.skills]), catalogue.members, catalogue.edges]
    arrays += [dataset.starts, dataset.question, dataset.joint_skill, dataset.correct]
    for fold in range(1, FOLD_COUNT + 1):
        split = load_split(name, fold)
        arrays += [split.train, split.valid, split.test, *([] if split.row_parts is None else [split.row_parts])]
    for array in arrays:
        digest.update(str(array.shape).encode())
        digest.update(np.ascontiguousarray(array, "<i8").ravel().data)
    feature_arrays = {f"{column.name} {column.known}": dataset.features[column.name] for column in catalogue.features}
    if catalogue.question_features is not None:
        feature_arrays["question_features"] = catalogue.question_features
    for label, array in feature_arrays.items():
        digest.update(f"{label} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array, "<f4").ravel().data)
    return digest.hexdigest()


def has_questions(name: str) -> bool:
    """Whether the dataset `name` has question ids. This reads no rows."""
    return pq.read_metadata(get_data_paths(name)["edges"]).num_rows > 0


def has_times(name: str) -> bool:
    """`Catalogue.has_times` of the dataset `name`. This reads no rows."""
    return GAP in _read_feature_columns(get_data_paths(name))


def _read_feature_columns(paths: Mapping[str, Path]) -> tuple[Column, ...]:
    if "features" not in paths:
        return ()
    availability = json.loads(pq.read_metadata(paths["features"]).metadata[AVAILABILITY_KEY.encode()])
    return tuple(Column(name, known) for name, known in availability.items())


def _read_question_features(paths: Mapping[str, Path], questions: pa.Array) -> np.ndarray | None:
    if "question_features" not in paths:
        return None
    table = _read_parquet(paths["question_features"])
    vectors = table["vector"].take(pc.index_in(questions, table["question"].combine_chunks())).combine_chunks()
    return np.array(vectors.flatten()).reshape(len(questions), -1)


def _read_parquet(path: Path) -> pa.Table:
    return pq.ParquetFile(path).read()  # read_table would import pyarrow's dataset module, and pandas


def _find_indices(values: pa.ChunkedArray, sorted_ids: pa.Array) -> np.ndarray:
    return np.array(pc.index_in(values, sorted_ids).fill_null(0), dtype=np.int64)


def load_dataset(name: str) -> Dataset:
    """Questions and skills are numbered in the order of their ids as text."""
    paths = get_data_paths(name)
    answers, edges = _read_parquet(paths["answers"]), _read_parquet(paths["edges"])
    skill_sets = _read_parquet(paths["joint_skills"])["skills"].combine_chunks()
    questions, skills = pc.unique(edges["question"]), pc.unique(skill_sets.flatten()).sort()

    sizes = np.array(skill_sets.value_lengths())
    members = np.full((len(skill_sets), sizes.max()), len(skills))
    members[np.arange(sizes.max()) < sizes[:, None]] = _find_indices(skill_sets.flatten(), skills)
    pairs = np.stack([_find_indices(edges["question"], questions), _find_indices(edges["skill"], skills)], axis=1)
    catalogue = Catalogue(
        len(questions),
        len(skills),
        members,
        pairs,
        features=_read_feature_columns(paths),
        question_ids=tuple(questions.to_pylist()),
        skill_ids=tuple(skills.to_pylist()),
        question_features=_read_question_features(paths, questions),
    )
    features = _read_parquet(paths["features"]) if catalogue.features else {}
    return Dataset(
        catalogue=catalogue,
        features={column.name: np.array(features[column.name]) for column in catalogue.features},
        starts=np.append(np.flatnonzero(np.array(answers["step"]) == 0), len(answers)),
        question=_find_indices(answers["question"], questions),
        joint_skill=_find_indices(pc.binary_join(answers["skills"], "\0"), pc.binary_join(skill_sets, "\0")),
        correct=np.array(answers["correct"], dtype=np.int64),
    )


def load_split(name: str, fold: int) -> Split:
    """A fold lists every student once, in the answers' order."""
    folds = _read_parquet(get_data_paths(name)["folds"])
    in_fold = np.array(folds["fold"]) == fold
    if "split" in folds.column_names:
        student_parts = np.array(folds["split"])[in_fold]
        return Split(*(np.flatnonzero(student_parts == part) for part in SPLIT_PARTS))
    counts = np.stack([np.array(folds[part])[in_fold] for part in (*SPLIT_PARTS, "later")], 1)  # [students, 4]
    train, valid, test, _ = map(np.flatnonzero, counts.T)
    return Split(train, valid, test, np.tile(np.arange(4, dtype=np.int8), len(counts)).repeat(counts.ravel()))
