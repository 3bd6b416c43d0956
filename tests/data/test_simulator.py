"""The simulator's students, times and true states."""

import numpy as np
import polars as pl
import pytest

from knowtrace.config.params import Simulation
from knowtrace.data.simulator import simulate_students

SETTINGS = {"students": 1000, "mean_answers": 100, "clusters": 2, "skills_per_cluster": 2}
LOG = simulate_students(Simulation(**SETTINGS))


def simulate_answers(**overrides):
    return simulate_students(Simulation(**SETTINGS | overrides)).answers


def test_simulated_students_learn_and_their_skills_cluster():
    answers = LOG.answers
    assert answers.equals(simulate_answers())
    assert not answers.equals(simulate_answers(seed=1))
    assert set(answers["skills"].list.n_unique()) == {1, 2}
    assert answers.group_by("question").agg(pl.mean("correct"))["correct"].std() > 0.05
    step = answers.select(pl.int_range(pl.len()).over("student")).to_series()
    assert answers.filter(step > 50)["correct"].mean() > answers.filter(step < 5)["correct"].mean() + 0.1

    by_skill = answers.with_columns(skill=pl.col("skills").list.first())
    rates = by_skill.pivot("skill", index="student", values="correct", aggregate_function="mean").drop_nulls()
    correlation = np.corrcoef(rates.select(*"0123").to_numpy().T)
    assert LOG.skill_clusters == {"0": 0, "1": 0, "2": 1, "3": 1}
    assert min(correlation[0, 1], correlation[2, 3]) > correlation[:2, 2:].max() + 0.2


def test_true_states_explain_the_answers_beyond_general_ability():
    rates = LOG.answers.group_by("student", skill=pl.col("skills").list.first()).agg(pl.mean("correct"))
    states = LOG.true_states.join(rates, ["student", "skill"])
    general, by_skill = states.select(pl.corr("general_ability", "correct"), pl.corr("proficiency", "correct")).row(0)
    assert LOG.true_states.height == 1000 * 4
    assert 0.2 < general < 0.5 < 0.7 < by_skill


def test_times_change_answers_only_through_forgetting():
    answers = simulate_answers(times=True)
    assert answers.drop("time", "duration").equals(LOG.answers)
    assert answers.filter(correct=0)["duration"].median() > 1.5 * answers.filter(correct=1)["duration"].median()

    def compute_loss_after_long_breaks(answers):
        gap_days = answers.select(pl.col("time").diff().over("student")).to_series().dt.total_days()
        return answers.filter(gap_days == 0)["correct"].mean() - answers.filter(gap_days > 6)["correct"].mean()

    assert abs(compute_loss_after_long_breaks(answers)) < 0.03
    assert compute_loss_after_long_breaks(simulate_answers(times=True, half_life_days=3.0)) > 0.06
    with pytest.raises(ValueError, match="half_life_days needs `times: true`"):
        Simulation(half_life_days=3.0)
