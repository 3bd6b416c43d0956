"""The `knowtrace` command. Each command imports what it needs, so that `--help` is fast."""

from typing import Annotated

import typer

import knowtrace
from knowtrace.cli import leak_check, logs, offline, study
from knowtrace.core.allocator import retain_freed_memory

app = typer.Typer(
    help="Leak-free, reproducible knowledge tracing.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"knowtrace {knowtrace.__version__}")
        raise typer.Exit


@app.callback()
def configure_process(
    version: Annotated[
        bool, typer.Option("--version", callback=print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    retain_freed_memory()


for command in (
    logs.init,
    logs.fit,
    logs.predict,
    logs.evaluate,
    logs.mastery,
    logs.items,
    study.export,
    study.extract,
    study.run,
    study.tune,
    study.gate,
    offline.pack,
    offline.collect,
    leak_check.check,
):
    app.command()(command)
