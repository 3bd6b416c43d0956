"""The commands that send a study's trainings to a machine with no network, and take their records back."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from knowtrace.core.errors import KnowtraceError, exit_on_error

if TYPE_CHECKING:
    from knowtrace.plans import Plan


def pack(
    out: Annotated[Path, typer.Option(metavar="FILE.pyz", help="The bundle to write.")],
    stages: Annotated[list[str] | None, typer.Argument(metavar="STAGE...", help="Such as 'train@*-dkt'.")] = None,
    include_finished: Annotated[bool, typer.Option("--all", help="Also pack trainings that have a record.")] = False,
    checks: Annotated[bool, typer.Option("--checks", help="Also pack the CUDA tests and the benchmark.")] = False,
    python: Annotated[str, typer.Option(metavar="VERSION", help="The other machine's Python.")] = "3.12",
    platform: Annotated[str, typer.Option(metavar="TAG", help="Its wheel platform.")] = "manylinux2014_x86_64",
    wheels: Annotated[bool, typer.Option(help="Download the wheels that GPU images lack.")] = True,
) -> None:
    """Pack the code, the cleaned data and the pending trainings into one file, for a machine with no network."""
    from knowtrace.offline.bundle import find_check_files, write_bundle
    from knowtrace.study.exchange import select_trainings

    with exit_on_error():
        if out.suffix != ".pyz":
            raise KnowtraceError(f"--out is {out}, but a bundle's name must end in .pyz")
        plans = _prepare_study()
        trainings = select_trainings(plans, stages or [], include_finished)
        if not trainings and not checks:
            raise KnowtraceError("every selected training has a record; add --all to pack them all the same")
        check_files = find_check_files({plan.dataset for plan in plans.values()}) if checks else {}
        write_bundle(out, trainings, check_files, python if wheels else None, platform)
    print(f"Wrote {out}, with {len(trainings)} trainings. It holds student data: keep it out of git.")
    print(f"On the other machine, run: python3 {shlex.quote(out.name)} train")


def collect(
    records_path: Annotated[Path, typer.Argument(metavar="RECORDS", help="The file that a bundle's `train` wrote.")],
) -> None:
    """Take in the records that a bundle brought back, so that `knowtrace run` does not repeat their trainings."""
    from knowtrace.study.exchange import collect_records, read_records

    with exit_on_error():
        records = read_records(records_path)
        count = collect_records(_prepare_study(), records)
        if count < len(records):
            raise KnowtraceError(
                f"{count} records were taken in, but {len(records) - count} match no planned training: "
                "the params, the data or a model changed after `knowtrace pack`, or this is another study"
            )
    print(f"Took in {count} records. `knowtrace run` now writes the results and the report.")


def _prepare_study() -> dict[str, Plan]:
    from knowtrace.config.params import read_params
    from knowtrace.study import directory, dvc_process, pipeline_runner

    with dvc_process.terminate_children_on_signal():
        directory.refresh_study(Path())
        return pipeline_runner.prepare_plans(read_params())
