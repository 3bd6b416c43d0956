"""Seeded simulated students, whose true state is known.

A student has a general ability plus one offset per cluster of skills. The probability of a correct answer is
guess + (1 − guess) · σ(ability + learning − difficulty), where learning grows with practice of the question's
skills. A question has one skill, or two of one cluster. Students practise a skill in short runs.

With `times`, answers come in sessions that are days apart, and wrong answers take longer. Times have their own random
stream, so they change no answer unless `half_life_days` makes practice decay between sessions.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from knowtrace.config.params import Simulation

GUESS_PROBABILITY = 0.1
LEARNING_GAIN = 0.6  # logits per e-fold of practice
SAME_SKILL_PROBABILITY = 0.6

SECONDS_PER_DAY = 86_400
FIRST_DAY_SECONDS = 1_767_225_600  # 2026-01-01
ENROLMENT_DAYS = 30
BREAK_PROBABILITY = 0.08  # that a session ends after an answer
MEDIAN_BREAK_DAYS = 2
MEDIAN_CORRECT_SECONDS, MEDIAN_WRONG_SECONDS = 20, 35


@dataclass(frozen=True)
class SimulatedLog:
    # student, question, skills (a list) and correct, with each student's rows in order.
    # With `times`, also time (of submission) and duration (in seconds).
    answers: pl.DataFrame
    skill_clusters: dict[str, int]
    # One row per student and skill, after the student's last answer: student, skill, general_ability and
    # proficiency, which is ability + learning in logits and includes general_ability.
    true_states: pl.DataFrame


def simulate_students(settings: Simulation) -> SimulatedLog:
    """Equal `settings` give an equal log."""
    generator, time_generator = np.random.default_rng(settings.seed), np.random.default_rng([settings.seed, 1])
    student_count, skill_count = settings.students, settings.clusters * settings.skills_per_cluster
    skill_clusters = np.arange(skill_count) // settings.skills_per_cluster
    question_skills, difficulty = _draw_questions(settings, generator)

    students = np.arange(student_count)
    general_ability = generator.normal(0, 0.6, (student_count, 1))
    ability = (general_ability + generator.normal(0, 1.2, (student_count, settings.clusters)))[:, skill_clusters]
    lengths = 3 + np.round(generator.gamma(2, (settings.mean_answers - 3) / 2, student_count)).astype(int)

    practice = np.zeros((student_count, skill_count))
    skill = generator.integers(skill_count, size=student_count)
    clock = FIRST_DAY_SECONDS + time_generator.integers(ENROLMENT_DAYS * SECONDS_PER_DAY, size=student_count)
    steps = []
    for step in range(lengths.max()):
        is_active = step < lengths
        break_seconds = _draw_breaks(time_generator, student_count) * is_active
        if settings.half_life_days:
            practice *= 0.5 ** (break_seconds / (settings.half_life_days * SECONDS_PER_DAY))[:, None]
        keeps_skill = generator.random(student_count) < SAME_SKILL_PROBABILITY
        skill = np.where(keeps_skill, skill, generator.integers(skill_count, size=student_count))
        question = skill * settings.questions_per_skill
        question += generator.integers(settings.questions_per_skill, size=student_count)
        practised = students[:, None], question_skills[question]
        proficiency = ability[students, skill] + LEARNING_GAIN * np.log1p(practice[practised].mean(axis=1))
        probability = GUESS_PROBABILITY + (1 - GUESS_PROBABILITY) / (1 + np.exp(difficulty[question] - proficiency))
        correct = generator.random(student_count) < probability
        practice[practised] += is_active[:, None]
        median_seconds = np.where(correct, MEDIAN_CORRECT_SECONDS, MEDIAN_WRONG_SECONDS)
        duration = np.ceil(median_seconds * time_generator.lognormal(0, 0.6, student_count)).astype(int)
        clock += break_seconds + duration
        steps.append(np.stack([students, question, correct, clock, duration])[:, is_active])

    student, question, correct, clock, duration = np.concatenate(steps, axis=1)
    answers = pl.DataFrame({"student": student, "question": question}).cast(pl.String)
    answers = answers.with_columns(
        skills=pl.Series(question_skills[question]).cast(pl.List(pl.String)), correct=correct.astype(float)
    )
    if settings.times:
        answers = answers.with_columns(time=pl.from_epoch(pl.Series(clock)), duration=duration.astype(float))
    true_states = pl.DataFrame(
        {
            "student": np.repeat(students, skill_count),
            "skill": np.tile(np.arange(skill_count), student_count),
            "general_ability": np.repeat(general_ability, skill_count),
            "proficiency": (ability + LEARNING_GAIN * np.log1p(practice)).ravel(),
        }
    ).cast({"student": pl.String, "skill": pl.String})
    return SimulatedLog(answers, {str(skill): int(x) for skill, x in enumerate(skill_clusters)}, true_states)


def _draw_questions(settings: Simulation, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each question's skills [questions, 2], where a single skill is listed twice, and its difficulty [questions]."""
    cluster_size = settings.skills_per_cluster
    skill_count = settings.clusters * cluster_size
    main_skill = np.repeat(np.arange(skill_count), settings.questions_per_skill)
    question_count = len(main_skill)
    offset = (main_skill + generator.integers(1, cluster_size, question_count)) % cluster_size
    sibling_skill = main_skill // cluster_size * cluster_size + offset
    second_skill = np.where(generator.random(question_count) < settings.multi_skill_share, sibling_skill, main_skill)
    difficulty = generator.normal(0, 0.6, skill_count)[main_skill] + generator.normal(0, 0.8, question_count)
    return np.stack([main_skill, second_skill], axis=1), difficulty


def _draw_breaks(generator: np.random.Generator, student_count: int) -> np.ndarray:
    """The whole seconds before each student's next question is shown: 0 within a session."""
    break_seconds = MEDIAN_BREAK_DAYS * SECONDS_PER_DAY * generator.lognormal(0, 1, student_count)
    return (break_seconds * (generator.random(student_count) < BREAK_PROBABILITY)).astype(int)
