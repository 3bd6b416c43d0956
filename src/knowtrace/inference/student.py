"""One live student: answers are added one at a time, and the state can be saved and restored."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
import polars as pl
import torch
from scipy.special import expit

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.columns import QUERY
from knowtrace.data.logs.conventions import Conventions
from knowtrace.data.logs.features import convert_time_to_seconds, make_features
from knowtrace.data.logs.skills import join_skills, match_separator, split_skills
from knowtrace.data.logs.values import normalize_id
from knowtrace.data.readers.raw import FEATURE_PREFIX
from knowtrace.inference.state_format import compute_fingerprint, decode_state, encode_state
from knowtrace.inference.trackers import Columns, make_tracker
from knowtrace.inference.vocabulary import EncodedItem, Vocabulary
from knowtrace.models.base import Model, State

Id = str | int
Skills = Id | Sequence[Id] | None
Candidate = Id | tuple[Id | None, Skills]
Features = Mapping[str, float | Sequence[float]] | None

PROGRESS_KEY = "student.progress"  # in a saved state: the answer count, and the last answer's time
NO_TIME = -(2**63)


class UnseenFlags(NamedTuple):
    """Whether the training log lacked a candidate's question, and its set of skills."""

    unseen_question: bool
    unseen_skills: bool


class Recommendation(NamedTuple):
    question: str
    p_correct: float


@dataclass(frozen=True)
class SharedModel:
    """What all students of one `Tracer` share."""

    fitted_model: Model
    vocabulary: Vocabulary
    conventions: Conventions
    known_items: dict[str, EncodedItem] = field(default_factory=dict)  # memoises known questions given without skills

    @cached_property
    def model(self) -> Model:
        """On the CPU, where one student's small tensors take less time than on a GPU."""
        is_on_cpu = all(tensor.is_cpu for tensor in self.fitted_model.state_dict().values())
        return self.fitted_model if is_on_cpu else copy.deepcopy(self.fitted_model).cpu()

    @cached_property
    def trained_question_indices(self) -> list[int]:
        """The questions that `find_unseen` does not flag."""
        items = (self.vocabulary.encode_item(question, None) for question in self.vocabulary.questions)
        return [item.question for item in items if not item.unseen_question]

    @cached_property
    def fingerprint(self) -> bytes:
        """Defaults are left out, so that a release that adds a field keeps saved states valid."""
        time_encoding = self.conventions.model_dump_json(include={"times", "duration_unit"}, exclude_defaults=True)
        return compute_fingerprint(self.model, self.vocabulary.model_dump_json(exclude_defaults=True) + time_encoding)


class Student:
    """Created by `Tracer.follow`. Its probabilities are those that `Tracer.predict` gives for the same rows.

    Any number of threads may use students of one `Tracer`, but each `Student` belongs to one thread at a time.
    A `time` is spelled as in the training log, or is a `datetime`. It is ignored unless the model reads times.
    `features` maps each column that the model's study declared to a number, or to one number per candidate.
    """

    def __init__(self, shared: SharedModel, state: bytes | None = None, history: pl.DataFrame | None = None) -> None:
        """`state` is from `get_state`. `history` is one student's rows of `Log.answers`, which follow `state`."""
        self._shared, self._tracker = shared, make_tracker(shared.model)
        self._answer_count, self._last_microseconds = 0, NO_TIME
        if state is not None:
            self._tracker.state = decode_state(state, shared.fingerprint, self._collect_tensors())
            self._answer_count, self._last_microseconds = self._tracker.state.pop(PROGRESS_KEY).tolist()
        if history is not None:
            for row in history.drop_nulls("correct").iter_rows(named=True):
                item = shared.vocabulary.encode_item(row["question"], row["skills"])
                features = {x.name: row[FEATURE_PREFIX + x.name] for x in shared.vocabulary.declared_features}
                self._add_answer(item, int(row["correct"]), row["time"], row.get("duration") or 0, features)

    @property
    def answer_count(self) -> int:
        """The number of answers so far, including those before the state was saved."""
        return self._answer_count

    def answer(
        self,
        question: Id | None = None,
        *,
        correct: bool | int,
        skills: Skills = None,
        time: object = None,
        duration: float | None = None,
        features: Features = None,
    ) -> None:
        """Add an answer. A known `question` needs no `skills`. `duration` is the seconds spent on it.

        Without a `time`, the answer is taken to follow the previous one at once. An error leaves the state unchanged.
        """
        if correct not in (0, 1):
            raise KnowtraceError(f"correct is {correct!r}; it should be true or false, 1 or 0")
        if duration is not None and not (isinstance(duration, Real) and 0 <= float(duration) < math.inf):
            raise KnowtraceError(f"duration is {duration!r}; it should be a number of seconds, 0 or more")
        self._add_answer(self._encode_item(question, skills), int(correct), time, duration or 0, features)

    def predict(
        self, candidates: Iterable[Candidate], *, time: object = None, features: Features = None
    ) -> list[float]:
        """P(correct) for each of `candidates` if it is asked next, at `time`. Each is a question or (question, skills).

        Without a `time`, it is asked directly after the last answer. An unseen id is predicted too: see `find_unseen`.
        """
        items = [item[:2] for item in self._encode_candidates(candidates)]
        return self._compute_probabilities(items, time, features).tolist()

    def find_unseen(self, candidates: Iterable[Candidate]) -> list[UnseenFlags]:
        """For each of `candidates`, the columns `unseen_question` and `unseen_skills` of `Tracer.predict`."""
        return [UnseenFlags(item.unseen_question, item.unseen_skills) for item in self._encode_candidates(candidates)]

    def recommend_questions(
        self,
        target_probability: float = 0.7,
        count: int = 10,
        *,
        questions: Iterable[Id] | None = None,
        time: object = None,
        features: Features = None,
    ) -> list[Recommendation]:
        """The `count` questions whose P(correct) at `time` is closest to `target_probability`, closest first.

        They are chosen among `questions`, which must be known to the model, and by default among all that it knows.
        Ties keep the order of `questions`, which by default is from the most answered in training.
        """
        if not (isinstance(target_probability, Real) and 0 <= target_probability <= 1):
            raise KnowtraceError(f"target_probability is {target_probability!r}; it should be from 0 to 1")
        if not (isinstance(count, Integral) and count >= 0):
            raise KnowtraceError(f"count is {count!r}; it should be an integer, 0 or more")
        vocabulary = self._shared.vocabulary
        if not vocabulary.questions:
            raise KnowtraceError(
                "the model was fitted without question ids; compare skills with predict([(None, SKILL)])"
            )
        indices = self._shared.trained_question_indices if questions is None else self._find_question_indices(questions)
        probabilities = self._compute_probabilities(
            [(i, vocabulary.question_skills[i]) for i in indices], time, features
        )
        ranking = np.argsort(np.abs(probabilities - target_probability), kind="stable")[:count]
        return [Recommendation(vocabulary.questions[indices[i]], float(probabilities[i])) for i in ranking]

    def get_state(self) -> bytes:
        """The state, for `Tracer.follow(state=…)` of this fitted model. It contains no pickle and no weights."""
        return encode_state(self._collect_tensors(), self._shared.fingerprint)

    def _collect_tensors(self) -> State:
        return self._tracker.state | {PROGRESS_KEY: torch.tensor([self._answer_count, self._last_microseconds])}

    def _add_answer(self, item: EncodedItem, correct: int, time: object, duration: float, features: Features) -> None:
        microseconds = self._parse_time(time)
        self._tracker.add_answer(self._make_columns([item[:2]], correct, microseconds, duration, features))
        self._answer_count, self._last_microseconds = self._answer_count + 1, microseconds

    def _compute_probabilities(self, items: Sequence[tuple[int, int]], time: object, features: Features) -> np.ndarray:
        microseconds = self._parse_time(time)
        if not items:
            return np.zeros(0, np.float32)
        return expit(self._tracker.compute_logits(self._make_columns(items, QUERY, microseconds, 0, features)))

    def _parse_time(self, time: object) -> int:
        """`time` in microseconds, or else the last answer's."""
        if time is None or not self._shared.conventions.times:
            return self._last_microseconds
        microseconds = round(convert_time_to_seconds(time, self._shared.conventions) * 10**6)
        if (seconds_early := (self._last_microseconds - microseconds) / 10**6) > 0:
            raise KnowtraceError(
                f"time is {time!r}, {seconds_early:,g} seconds before this student's last answer. "
                "Add answers in order of time, or rebuild the student with follow(history=…)"
            )
        return microseconds

    def _make_columns(
        self, items: Sequence[tuple[int, int]], correct: int, microseconds: int, duration: float, features: Features
    ) -> Columns:
        """One row for each (question, joint skill) of `items`, with each of the catalogue's columns."""
        row_count, feature_columns = len(items), self._shared.model.catalogue.features
        question, joint_skill = np.array(items, np.int64).T.copy()
        columns = {"question": question, "joint_skill": joint_skill, "correct": np.full(row_count, correct)}
        if not feature_columns:
            return columns
        elapsed_seconds = 0 if self._last_microseconds == NO_TIME else (microseconds - self._last_microseconds) / 10**6
        time_features = make_features(
            np.full(row_count, elapsed_seconds, float), np.full(row_count, duration, float), self._shared.conventions
        )
        for column in feature_columns:
            if column.name in time_features:
                columns[column.name] = time_features[column.name]
            elif column.known == "after" and correct == QUERY:
                columns[column.name] = np.zeros(row_count, np.float32)
            else:
                columns[column.name] = _parse_feature(features or {}, column.name, row_count)
        return columns

    def _find_question_indices(self, questions: Iterable[Id]) -> Sequence[int]:
        """Each distinct question's index, in order of first occurrence."""
        indices = []
        for question in _require_list(questions, "questions"):
            if (item := self._encode_item(question, None)).unseen_question:
                raise KnowtraceError(f"questions has {question!r}, which is not a question of the training log")
            indices.append(item.question)
        return list(dict.fromkeys(indices))

    def _encode_candidates(self, candidates: Iterable[Candidate]) -> list[EncodedItem]:
        pairs = [x if isinstance(x, tuple) else (x, None) for x in _require_list(candidates, "candidates")]
        if invalid_pairs := [pair for pair in pairs if len(pair) != 2]:
            raise KnowtraceError(f"a candidate is a question or a pair (question, skills), not {invalid_pairs[0]!r}")
        return [self._encode_item(*pair) for pair in pairs]

    def _encode_item(self, question: Id | None, skills: Skills) -> EncodedItem:
        if skills is None and (item := self._shared.known_items.get(str(question))):
            return item
        if isinstance(question, list | tuple | dict | set):
            raise KnowtraceError(f"a question is one id, not {question!r}; a candidate with skills is a tuple")
        question_id, skill_set = normalize_id(question), None if skills is None else self._parse_skills(skills)
        if question_id is None and skill_set is None:
            raise KnowtraceError("give a question, or skills, or both")
        item = self._shared.vocabulary.encode_item(question_id, skill_set)
        if skills is None and question_id is not None and not item.unseen_question:
            self._shared.known_items[question_id] = item
        return item

    def _parse_skills(self, skills: Skills) -> str | None:
        """The joined skill set. Each string is split as a cell of a log is."""
        values = skills if isinstance(skills, Iterable) and not isinstance(skills, str) else [skills]
        cells = [cell for value in values if (cell := normalize_id(value))]
        separator = match_separator(
            cells, self._shared.conventions.skill_separator, self._shared.vocabulary.sets_by_skill
        )
        return join_skills(name for cell in cells for name in split_skills(cell, separator))


def _parse_feature(features: Mapping[str, float | Sequence[float]], name: str, row_count: int) -> np.ndarray:
    """`features[name]` as float32 [row_count]."""
    if name not in features:
        raise KnowtraceError(f"the model reads the column {name!r}; pass features={{{name!r}: VALUE}}")
    with suppress(TypeError, ValueError):
        if np.isfinite(values := np.full(row_count, features[name], np.float32)).all():
            return values
    raise KnowtraceError(
        f"features[{name!r}] is {features[name]!r}; it should be a finite number, or {row_count} of them"
    )


def _require_list[T](values: Iterable[T], parameter: str) -> Iterable[T]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise KnowtraceError(f"{parameter} should be a list, such as [{values!r}]")
    return values
