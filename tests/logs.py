"""Synthetic logs, and helpers that read them in process."""

import csv
import io
import re
import shlex

import numpy as np
import polars as pl
import pytest
import typer
from typer.testing import CliRunner

from knowtrace.cli import app
from knowtrace.cli.logs import add_reading_options
from knowtrace.config.params import parse_options
from knowtrace.core.errors import KnowtraceError
from knowtrace.data.logs.conventions import TrainingContext
from knowtrace.data.logs.log import read_log


def make_synthetic_log(students=40, answers=30, seed=0):
    """Twelve questions over four skills; every third has two. Answers follow ability and difficulty."""
    generator, rows = np.random.default_rng(seed), []
    for student in range(students):
        ability = 1.5 * generator.normal()
        for step, question in enumerate(generator.integers(12, size=answers).tolist()):
            skills = f"s{question % 4}" + ";étude, 2" * (question % 3 == 0)
            correct = int(generator.logistic() < ability + (question - 6) / 4)
            time = f"2026-03-{step % 28 + 1:02} {step // 28 + 9:02}:30:00"
            rows.append((f"{student:03}", f"q{question}", skills, correct, time))
    columns = ["student", "question", "skills", "correct", "time"]
    return pl.DataFrame(rows, columns, orient="row").sort("student", "time")


def explode_skills(log):
    return log.with_columns(pl.col("skills").str.split(";")).explode("skills")


def format_csv(log, header=None, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header or log.columns, *log.rows()])
    return text.getvalue()


def parse_log(source, training=None, **options):
    return read_log(source, parse_options(options), "the log", training)


def read_answers(source, **options):
    return parse_log(source, **options).answers.drop("time").rows()


def make_context(log, **options):
    """What a model that was fitted on `log` knows of it."""
    parsed_log = parse_log(log, **options)
    skills = set(parsed_log.answers["skills"].str.split(";").explode())
    return TrainingContext(parse_options(options), parsed_log.conventions, set(parsed_log.answers["question"]), skills)


def run_cli(arguments, status=0):
    """Run `knowtrace ARGUMENTS` in process, require its exit status, and return its output."""
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == status, (result.output, result.exception)
    return result.output


def parse_advice(message):
    """Each option that `message` advises, as keywords, after a shell and the command line have parsed it."""
    advice, recorder = [], typer.Typer()

    @recorder.command()
    @add_reading_options
    def record_options(*, reading):
        advice.append(reading)

    command = typer.main.get_command(recorder)
    for option, value in re.findall(r"(--[a-z-]+) ((?:'[^']*'|\"'\"|[^\s'])+)", message):
        command([option, *shlex.split(value)], standalone_mode=False)
    return advice


def get_advice(source, match, **options):
    with pytest.raises(KnowtraceError, match=match) as error:
        parse_log(source, **options)
    return parse_advice(str(error.value))
