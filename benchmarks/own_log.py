"""The commands for a user's log, from start to exit, with `tally` on synthetic CSV logs.

`--rows` and `--commands` select what is timed. A command whose model is missing fits it first.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.common import Selection, record_row, run_python
from knowtrace.core.errors import KnowtraceError

DIRECTORY = Path("build/own_log")
KNOWTRACE = str(Path(sys.executable).with_name("knowtrace"))
ROW_COUNTS = [10_000, 10_000_000]
ANSWERS_PER_STUDENT, ANSWERS_PER_QUESTION, SKILL_COUNT = 100, 200, 200
MIN_ROWS_FOR_ONE_EPOCH = 100_000
CLASS_STUDENT_COUNT, CLASS_SKILL_COUNT, CLASS_QUESTION_COUNT, CLASS_TRAINING_ROWS = 10_000, 100, 1000, 30_000

# By name: the task's label, and the arguments.
COMMANDS = {
    "fit": ("fit", "fit log.csv --out model --overwrite"),
    "predict": ("predict", "predict model log.csv --out predicted.csv"),
    "parquet": ("predict from and to Parquet", "predict model log.parquet --out predicted.parquet"),
    "evaluate": ("evaluate the last tenth with a history", "evaluate model week.csv --history history.csv"),
    "mastery": ("mastery of one student", "mastery model log.csv --student u0 --out mastery.png"),
    "items": ("items", "items model --out items.csv"),
}
CLASS = "class"  # the mastery of a class, whose size is fixed


def make_log(row_count: int, question_count: int, skill_count: int) -> pl.DataFrame:
    """Sorted by time. Students' activity is log-normal, and a quarter of the questions have two skills."""
    generator, student_count = np.random.default_rng(0), row_count // ANSWERS_PER_STUDENT
    activity = generator.lognormal(size=student_count)
    student = generator.choice(student_count, row_count, p=activity / activity.sum())
    student[:student_count] = np.arange(student_count)  # every student answers
    question = generator.integers(question_count, size=row_count)
    logits = generator.normal(size=student_count)[student] + generator.normal(size=question_count)[question]
    question_id = pl.col("question")
    return pl.DataFrame({"student": student, "question": question}).select(
        user_id=pl.format("u{}", "student"),
        problem_id="question",
        skill_name=pl.when(question_id % 4 == 0)
        .then(pl.format("s{};s{}", question_id % skill_count, question_id % 3))
        .otherwise(pl.format("s{}", question_id % skill_count)),
        correct=(generator.logistic(size=row_count) < logits).astype(int),
        timestamp=pl.from_epoch(1_700_000_000 + pl.int_range(row_count)),
    )


def write_logs(directory: Path, **logs: pl.DataFrame) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for name, log in logs.items():
        log.write_csv(directory / f"{name}.csv", datetime_format="%Y-%m-%d %H:%M:%S")


def measure_command(task: str, arguments: str, row_count: int, directory: Path) -> None:
    seconds, peak_gb = run_python(KNOWTRACE, *arguments.split(), directory=directory)
    record_row("benchmarks/own_log", {"task": task, "rows": str(row_count)}, seconds=seconds, peak_gb=peak_gb)


def measure_commands(names: list[str], row_count: int) -> None:
    directory, log = DIRECTORY / str(row_count), make_log(row_count, row_count // ANSWERS_PER_QUESTION, SKILL_COUNT)
    write_logs(directory, log=log, history=log.head(-(row_count // 10)), week=log.tail(row_count // 10))
    log.write_parquet(directory / "log.parquet")
    del log
    for name, (task, arguments) in COMMANDS.items():
        options = " --set max_epochs=1" if name == "fit" and row_count >= MIN_ROWS_FOR_ONE_EPOCH else ""
        if name in names or (name == "fit" and not (directory / "model").exists()):
            measure_command(task + options, arguments + options, row_count, directory)


def measure_class_mastery() -> None:
    """The model has the default sizes, so fitting it on a part of the log changes no cost of prediction."""
    directory, row_count = DIRECTORY / CLASS, CLASS_STUDENT_COUNT * ANSWERS_PER_STUDENT
    log = make_log(row_count, CLASS_QUESTION_COUNT, CLASS_SKILL_COUNT)
    write_logs(directory, log=log, training=log.sort("user_id", maintain_order=True).head(CLASS_TRAINING_ROWS))
    if not (directory / "model").exists():
        run_python(KNOWTRACE, "fit", "training.csv", "--out", "model", "--set", "max_epochs=1", directory=directory)
    task = f"mastery of {CLASS_STUDENT_COUNT:,} students and {CLASS_SKILL_COUNT} skills"
    measure_command(task, "mastery model log.csv --out mastery.csv", row_count, directory)
    assert pl.read_csv(directory / "mastery.csv")["mastery"].count() == CLASS_STUDENT_COUNT * CLASS_SKILL_COUNT


def run(selection: Selection) -> None:
    known_names = [*COMMANDS, CLASS]
    names = selection.commands or known_names
    if unknown_names := [name for name in names if name not in known_names]:
        raise KnowtraceError(f"--commands takes {', '.join(known_names)}, not {unknown_names[0]}")
    if names != [CLASS]:
        for row_count in selection.row_counts or ROW_COUNTS:
            measure_commands(names, row_count)
    if CLASS in names:
        measure_class_mastery()
