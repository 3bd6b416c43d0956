"""The commands that read a user's log."""

import functools
import inspect
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from knowtrace.core.errors import KnowtraceError, exit_on_error

LOG_FORMATS = "CSV, TSV, Parquet, JSON Lines or xlsx; gzip and zip too."

LogFiles = Annotated[list[Path], typer.Argument(metavar="LOG...", help=LOG_FORMATS)]
HistoryFiles = Annotated[
    list[Path] | None, typer.Option(metavar="LOG", help="Earlier answers, which are not scored. May be repeated.")
]
ModelDirectory = Annotated[Path, typer.Argument(metavar="DIR", help="A model that `fit` or `extract` saved.")]
ModelFile = Annotated[
    str | None, typer.Option(metavar="FILE", help="For a custom model, its .py file or its name in this study.")
]
TableFile = Annotated[Path, typer.Option(metavar="FILE", help="A .csv, .tsv, .parquet or .jsonl file.")]

# By keyword of the Python API: the type, the metavar and the help.
READING_OPTIONS: dict[str, tuple[Any, str, str]] = {
    "columns": (list[str], "student=NAME,…", "Name the student, question, skills, correct, time or duration column."),
    "dates": (str, "dmy|mdy|ymd", "Whether the day, the month or the year comes first."),
    "time_marks": (str, "start|submission", "Whether a time marks an answer's start or, by default, its submission."),
    "time_unit": (str, "s|ms|min|h|d|none", "The unit of numeric times. With none, times only order the answers."),
    "duration_unit": (str, "s|ms|min", "The unit of numeric durations, if not seconds."),
    "pass_mark": (float, "SCORE", "The lowest score that counts as correct."),
    "correct_values": (list[str], "1=correct,2=wrong,-1=skip", "What the values of the correct column mean."),
    "skill_separator": (str, "TEXT|none", "What separates the skills in one cell."),
    "skill_rows": (str, "merge|separate", "Whether rows that differ only in their skills are one answer."),
    "copies": (str, "RULE,…", "Which repeats are copies: none, certain, adjacent, blocks, all, Ns or Nx."),
    "row_order": (str, "oldest-first|newest-first", "The order of rows with equal times, or with none."),
    "layout": (str, "long|wide|sequences", "A row per answer, a column per question, or lines per student."),
    "encoding": (str, "NAME", "The file's encoding, such as cp1250."),
    "sheet": (str, "NAME", "The sheet that holds the log."),
}


def _parse_pairs(pairs: list[str], option: str) -> dict[str, str]:
    if malformed := [pair for pair in pairs if "=" not in pair]:
        raise KnowtraceError(f"{option} takes KEY=VALUE, not {malformed[0]!r}")
    return {key.strip(): value.strip() for key, _, value in (pair.partition("=") for pair in pairs)}


def _split_pairs(arguments: list[str], option: str, separator_pattern: str) -> dict[str, str]:
    return _parse_pairs([pair for argument in arguments for pair in re.split(separator_pattern, argument)], option)


def add_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces a command's last parameter, `reading`, by READING_OPTIONS, and passes the given ones as a dict."""

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        reading = {name: value for name in READING_OPTIONS if (value := arguments.pop(name)) is not None}
        with exit_on_error():
            if "columns" in reading:
                reading["columns"] = _split_pairs(reading["columns"], "--columns", r",(?=\s*\w+=)")
            if "correct_values" in reading:  # a value such as 0,5 may hold a comma
                pattern = r"(?:(?<==correct)|(?<==wrong)|(?<==skip)),"
                reading["correct_values"] = _split_pairs(reading["correct_values"], "--correct-values", pattern)
        command(**arguments, reading=reading)

    parameters = list(inspect.signature(command).parameters.values())[:-1]
    for name, (value_type, metavar, description) in READING_OPTIONS.items():
        annotation = Annotated[value_type | None, typer.Option(metavar=metavar, help=description)]  # type: ignore[valid-type]
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


@add_reading_options
def init(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty directory.")],
    preset: Annotated[str | None, typer.Option(metavar="NAME", help="demo (the default), ci or paper.")] = None,
    data: Annotated[Path | None, typer.Option(metavar="LOG", help="Compare models on this log.")] = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Create a study."""
    from knowtrace.study.directory import create_study

    with exit_on_error():
        if data is None and reading:
            raise KnowtraceError("the reading options need --data")
        if data is None:
            create_study(directory, preset or "demo")
        elif preset:
            raise KnowtraceError("give --preset or --data, not both")
        else:
            from knowtrace.config.params import parse_options
            from knowtrace.study.own_log import create_study_for_log

            log = create_study_for_log(directory, data, parse_options(reading))
            print(
                f"Read {log.answers.height:,} answers, with", ", ".join(map("=".join, log.conventions.columns.items()))
            )
    description = "study of your log" if data else f"{preset or 'demo'} study"
    print(f"Made a {description}. Run it with: cd {shlex.quote(str(directory))} && knowtrace run")


@add_reading_options
def fit(
    logs: LogFiles,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to save the model.")],
    model: Annotated[
        str, typer.Option(metavar="NAME", help="A built-in model, a study's own, or a .py file.")
    ] = "tally",
    settings: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting.")] = None,
    refit: Annotated[bool, typer.Option("--refit", help="After measuring, train again on all students.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a model that is in DIR.")] = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Train a model on one or more logs, print its held-out metrics and save it."""
    from knowtrace import api
    from knowtrace.core.files import parse_yaml
    from knowtrace.inference.storage import require_writable_directory

    with exit_on_error():
        require_writable_directory(out, overwrite)
        texts = _parse_pairs(settings or [], "--set")
        values = {key: parse_yaml(text, f"--set {key}") for key, text in texts.items()}
        tracer = api.fit(logs, model, values, refit=refit, **reading)
        tracer.save(out, overwrite)
    print(tracer.summary, *["Add --refit to train on all of them."] * (not refit))
    print(f"Saved in {out}")


@add_reading_options
def predict(
    model_directory: ModelDirectory,
    log: Annotated[Path, typer.Argument(metavar="LOG", help=LOG_FORMATS)],
    out: TableFile,
    history: HistoryFiles = None,
    model: ModelFile = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Write the log's rows, in its order, with p_correct added. A row with no answer is a query."""
    from knowtrace import api
    from knowtrace.data.logs import output

    with exit_on_error():
        output.require_writable(out, output.OUTPUTS, [log, *(history or []), model_directory])
        rows = api.load(model_directory, model).predict(log, history, **reading)
        output.write_table(rows, out)
    print(f"Wrote {rows.height:,} rows to {out}.", end=" ")
    print(
        f"{rows['unseen_question'].sum():,} have an unseen question, and {rows['unseen_skills'].sum():,} unseen skills."
    )
    if missing_count := rows["p_correct"].null_count():
        print(f"{missing_count:,} have no p_correct, as they are not answers, or lack a student, a time or an item.")
    if not history:
        print(f"Each student starts with no answers before {log}; --history adds earlier ones.")


@add_reading_options
def evaluate(
    model_directory: ModelDirectory,
    logs: LogFiles,
    history: HistoryFiles = None,
    model: ModelFile = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Print the metrics of a saved model on new answers."""
    from knowtrace import api

    with exit_on_error():
        print(api.load(model_directory, model).evaluate(logs, history, **reading))


@add_reading_options
def mastery(
    model_directory: ModelDirectory,
    logs: LogFiles,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .png, .csv, .tsv, .parquet or .jsonl file.")],
    student: Annotated[str | None, typer.Option(metavar="ID", help="Show this student over time.")] = None,
    history: HistoryFiles = None,
    model: ModelFile = None,
    *,
    reading: dict[str, Any],
) -> None:
    """List or draw every student's current mastery of each skill, or one student's over time."""
    from knowtrace import api
    from knowtrace.data.logs import output

    with exit_on_error():
        output.require_writable(out, [".png", *output.OUTPUTS], [*logs, *(history or []), model_directory])
        table = api.load(model_directory, model).mastery(logs, student, history, **reading)
        if out.suffix.lower() == ".png":
            from knowtrace.inference.figures import draw_mastery

            draw_mastery(table, out, "Mastery" if student is None else f"Student {student}")
        else:
            output.write_table(table, out)
    print(f"Wrote {out}")


def items(
    model_directory: ModelDirectory,
    out: TableFile,
    by: Annotated[Literal["question", "skill"], typer.Option(help="A row per question or per skill set.")] = "question",
    model: ModelFile = None,
) -> None:
    """Write each question's difficulty and answer count, and the model's parameters of its skills."""
    from knowtrace import api
    from knowtrace.data.logs import output

    with exit_on_error():
        output.require_writable(out, output.OUTPUTS, [model_directory])
        table = api.load(model_directory, model).get_items(by)
        output.write_table(table, out)
    print(f"Wrote {table.height:,} rows to {out}")
