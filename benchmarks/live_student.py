"""A live student's latency and state size, per model at its default sizes, after 10, 200 and 10,000 answers.

Each model is fitted for one epoch to a simulated log with times. The figures do not depend on how well it is trained.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import numpy as np
import polars as pl

import knowtrace
from benchmarks.common import Selection, make_row_key, record_row
from knowtrace.inference.student import Student

STUDENT_COUNT, ANSWERS_PER_STUDENT, QUESTION_COUNT, SKILL_COUNT = 60, 100, 1000, 100
ANSWER_COUNTS = 10, 200, 10_000
CANDIDATE_COUNT, RESTORE_COUNT, ROUND_COUNT = 10, 5, 20
START_TIME = datetime(2026, 9, 1)


def run(selection: Selection) -> None:
    for name in selection.models:
        tracer = knowtrace.fit(make_log(), name, {"max_epochs": 1})
        for state in make_states(tracer):
            measure_state(name, tracer, state)


def make_states(tracer: knowtrace.Tracer) -> Iterator[bytes]:
    """One student's state after each of `ANSWER_COUNTS`."""
    student, random = tracer.follow(), np.random.default_rng(0)
    for answer_count in ANSWER_COUNTS:
        while student.answer_count < answer_count:
            student.answer(**draw_answer(student, random))
        yield student.get_state()


def measure_state(name: str, tracer: knowtrace.Tracer, state: bytes) -> None:
    """Medians over `RESTORE_COUNT` restorations of `state`, each followed by `ROUND_COUNT` rounds."""
    random, seconds = np.random.default_rng(1), defaultdict(list)

    def time_call[T](figure: str, function: Callable[[], T]) -> T:
        start_time = time.perf_counter()
        result = function()
        seconds[figure].append(time.perf_counter() - start_time)
        return result

    for _ in range(RESTORE_COUNT):
        student = time_call("restore_ms", partial(tracer.follow, state=state))
        keys = make_row_key(name, "simulated") | {"answers": str(student.answer_count)}
        time_call("save_ms", student.get_state)
        for _ in range(ROUND_COUNT):
            answer, candidates = draw_answer(student, random), random.integers(QUESTION_COUNT, size=CANDIDATE_COUNT)
            time_call("answer_and_predict_ms", partial(answer_and_predict, student, answer, candidates.tolist()))
    medians = {figure: 1000 * float(np.median(values)) for figure, values in seconds.items()}
    record_row("benchmarks/live_student", keys, state_kilobytes=len(state) / 1000, **medians)


def make_log() -> pl.DataFrame:
    random, row_count = np.random.default_rng(0), STUDENT_COUNT * ANSWERS_PER_STUDENT
    questions, students = random.integers(QUESTION_COUNT, size=row_count), np.arange(row_count) % STUDENT_COUNT
    logits = random.normal(size=STUDENT_COUNT)[students] + random.normal(size=QUESTION_COUNT)[questions]
    seconds = random.integers(1, 100, row_count).cumsum().tolist()
    return pl.DataFrame(
        {
            "student": students,
            "question": questions,
            "skills": questions % SKILL_COUNT,
            "correct": (random.logistic(size=row_count) < logits).astype(int),
            "time": [START_TIME + timedelta(seconds=second) for second in seconds],
        }
    )


def draw_answer(student: Student, random: np.random.Generator) -> dict[str, Any]:
    """The keywords of `Student.answer`."""
    answer_time = START_TIME + timedelta(minutes=7 * student.answer_count)
    return {"question": int(random.integers(QUESTION_COUNT)), "correct": random.random() < 0.7, "time": answer_time}


def answer_and_predict(student: Student, answer: dict[str, Any], candidates: list[int]) -> None:
    student.answer(**answer)
    student.predict(candidates)
