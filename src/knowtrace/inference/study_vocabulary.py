"""The vocabulary of a model extracted from a study. It keeps the study's catalogue, which has no OOV buckets."""

import base64
import io
from functools import cached_property

import numpy as np
import polars as pl

from knowtrace.data.encoded import Catalogue, Dataset
from knowtrace.data.logs.skills import join_skills
from knowtrace.data.logs.values import normalize_id
from knowtrace.data.readers.raw import NO_QUESTION
from knowtrace.inference.vocabulary import EncodedItem, ItemCounts, Vocabulary

ARRAY_FIELDS = ("members", "edges", "question_features")


class StudyVocabulary(Vocabulary):
    """Questions and skill sets are in the catalogue's order. One without training answers is flagged as unseen."""

    question_counts: ItemCounts
    skill_set_counts: ItemCounts
    question_ids: list[str]  # as `Catalogue` has them, before normalisation
    skill_ids: list[str]
    arrays: dict[str, str]  # the catalogue's `ARRAY_FIELDS`, as .npy files in base 64

    @classmethod
    def from_dataset(cls, dataset: Dataset, training: Dataset) -> StudyVocabulary:
        """`training` is the part of `dataset` that the model was trained on."""
        catalogue = dataset.catalogue
        pairs = (
            pl.DataFrame({"question": dataset.question, "joint_skill": dataset.joint_skill}).group_by(pl.all()).len()
        )
        pairs = pairs.sort("question", "len", "joint_skill", descending=[False, True, False])
        question_skills = pairs.filter(pl.col("question").is_first_distinct())["joint_skill"]
        skill_sets = ([catalogue.skill_ids[i] for i in row if i < catalogue.skills] for row in catalogue.members)

        def count_answers(indices: np.ndarray, size: int) -> ItemCounts:
            answers, correct = (
                np.bincount(x, minlength=size)[:size] for x in (indices, indices[training.correct == 1])
            )
            return ItemCounts(answers=answers.tolist(), correct=correct.tolist())

        return cls(
            questions=[normalize_id(question) or question for question in catalogue.question_ids],
            question_skills=question_skills.head(catalogue.questions).to_list(),
            skill_sets=[join_skills(skills) or ";".join(skills) for skills in skill_sets],
            question_counts=count_answers(training.question, catalogue.questions),
            skill_set_counts=count_answers(training.joint_skill, catalogue.joint_skills),
            features={column.name: column.known for column in catalogue.features},
            question_ids=list(catalogue.question_ids),
            skill_ids=list(catalogue.skill_ids),
            arrays={name: _encode_array(x) for name in ARRAY_FIELDS if (x := getattr(catalogue, name)) is not None},
        )

    @cached_property
    def catalogue(self) -> Catalogue:
        members, edges, question_features = (_decode_array(self.arrays.get(name)) for name in ARRAY_FIELDS)
        if members is None or edges is None:
            raise ValueError("the vocabulary lacks members or edges")
        return Catalogue(
            len(self.questions),
            len(self.skill_ids),
            members,
            edges,
            features=self.feature_columns,
            question_ids=tuple(self.question_ids),
            skill_ids=tuple(self.skill_ids),
            question_features=question_features,
        )

    @cached_property
    def _fallback_questions(self) -> list[int]:
        """For each skill set, its least answered question, or else the least answered of all."""
        order = np.argsort(self.question_counts.answers, kind="stable").tolist()
        fallbacks = {self.question_skills[question]: question for question in reversed(order)}
        return [fallbacks.get(index, order[0]) for index in range(len(self.skill_sets))]

    def encode_item(self, question: str | None, skills: str | None) -> EncodedItem:
        """Unknown skills map to the most answered set, and an unknown question to the least trained one of its set."""
        is_placeholder = question is None and NO_QUESTION in self._question_indices
        item = super().encode_item(NO_QUESTION if is_placeholder else question, skills)
        question_index, set_index = item.question, item.joint_skill
        if set_index == len(self.skill_sets):
            set_index = int(np.argmax(self.skill_set_counts.answers))
        if self.questions and item.unseen_question:
            question_index = self._fallback_questions[set_index]
        return EncodedItem(
            question_index,
            set_index,
            item.unseen_question or self.question_counts.answers[question_index : question_index + 1] == [0],
            item.unseen_skills or not self.skill_set_counts.answers[set_index],
        )


def _encode_array(array: np.ndarray) -> str:
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return base64.b64encode(buffer.getvalue()).decode()


def _decode_array(text: str | None) -> np.ndarray | None:
    return None if text is None else np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False)
