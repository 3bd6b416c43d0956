"""The command that checks a model for leaks."""

import traceback
from pathlib import Path
from typing import Annotated

import typer

from knowtrace.core.errors import KnowtraceError, exit_on_error


def check(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A built-in name or a .py file.")],
    dataset: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="In a study, build this dataset and check with its catalogue."),
    ] = None,
) -> None:
    """Train a model briefly and check that it predicts from the past alone. Exit 1 on a leak, 2 on any error."""
    from knowtrace.evaluation.leak_check import LEAK_TABLE_HEADER
    from knowtrace.experiments.short_training import check_model
    from knowtrace.models import load_model, load_model_file
    from knowtrace.study.check_inputs import load_check_inputs

    with exit_on_error(2):
        try:
            model_class = load_model_file(Path(model)) if model.endswith(".py") else load_model(model)
            settings, source = load_check_inputs(model_class, dataset)
            leaks = check_model(model_class, settings, source=source)
        except KnowtraceError:
            raise
        except (Exception, SystemExit) as error:  # the user's code: its exit status must not pass for a verdict
            traceback.print_exc()
            raise KnowtraceError(f"{model} could not be checked: {error!r}") from error
    if leaks:
        print(LEAK_TABLE_HEADER, *leaks, f"{model} LEAKS.", sep="\n")
        raise typer.Exit(1)
    print(f"{model}: no leak found, in evaluation mode or in training mode.")
