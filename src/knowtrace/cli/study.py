"""The commands that run in a study."""

import os
from pathlib import Path
from typing import Annotated

import typer

from knowtrace.core import layout
from knowtrace.core.errors import KnowtraceError, exit_on_error


def export(
    dataset: Annotated[str, typer.Argument(metavar="DATASET", help="One of this study's.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty directory.")],
) -> None:
    """Write a dataset and its five folds in pyKT's format."""
    from knowtrace.study import pykt_export

    with exit_on_error():
        pykt_export.export_dataset(dataset, out)
    print(f"Wrote {out}. It holds student data: keep it out of git.")


def extract(
    dataset: Annotated[str, typer.Argument(metavar="DATASET", help="One of this study's.")],
    model: Annotated[str, typer.Argument(metavar="MODEL", help="An entry of params.yaml.")],
    fold: Annotated[int, typer.Option(metavar="K", help="One of train.folds.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty directory.")],
    seed: Annotated[int | None, typer.Option(help="One of train.seeds. Default: the first.")] = None,
) -> None:
    """Save one of the study's trained models, with its test predictions. It is trained if its weights are missing."""
    from knowtrace.study import dvc_process, extraction

    with exit_on_error(), dvc_process.terminate_children_on_signal():
        print(extraction.extract(dataset, model, fold, out, seed).summary)
    print(f"Saved in {out}. {out / extraction.TEST_PREDICTIONS} holds student data: keep it out of git.")


def run(
    jobs: Annotated[int | None, typer.Option(min=1, help="Trainings at once. Default: one per core.")] = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Train on this Ray cluster.")] = None,
) -> None:
    """Bring the study in this directory up to date, and print its table."""
    from knowtrace.config.params import read_params
    from knowtrace.config.runtime import RuntimeOptions
    from knowtrace.report.formats import markdown
    from knowtrace.report.reading import read_results
    from knowtrace.report.sections.leaderboard import make_main_table
    from knowtrace.study import directory, dvc_process, pipeline_runner

    options = {"KNOWTRACE_JOBS": jobs, "KNOWTRACE_RAY_ADDRESS": ray}  # stages inherit these
    os.environ.update({name: str(value) for name, value in options.items() if value})
    with exit_on_error(), dvc_process.terminate_children_on_signal():
        directory.refresh_study(Path())
        params = read_params()
        pipeline_runner.run_pipeline(params, RuntimeOptions.from_environment())
        main_table = make_main_table(read_results(params))
        print(f"\n{markdown.render_blocks([main_table])}\nThe report is {layout.REPORT.resolve()}")


def tune(
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help="Entries of params.yaml.")],
    dataset: Annotated[str, typer.Option(metavar="NAME", help="The dataset to tune on and for.")],
    trials: Annotated[int, typer.Option(min=1, help="Settings to try per model, counting earlier runs'.")] = 20,
) -> None:
    """Search each model's settings on fold 1's validation students, and write the best to params.yaml."""
    from knowtrace.config.params import read_params
    from knowtrace.config.runtime import RuntimeOptions
    from knowtrace.plans import make_all_plans
    from knowtrace.study import directory, dvc_process, tuning
    from knowtrace.study.result_import import import_results

    with exit_on_error(), dvc_process.terminate_children_on_signal():
        directory.refresh_study(Path())
        params = read_params()
        make_all_plans(params)
        for names, section, known in ((models, "models", params.models), ([dataset], "datasets", params.datasets)):
            if unknown := [name for name in names if name not in known]:
                raise KnowtraceError(f"{unknown[0]} is not in {section} of {layout.PARAMS} ({', '.join(known)})")
        dvc_process.run_repro(f"folds@{dataset}", f"graph@{dataset}")
        import_results()
        for name, best in tuning.tune_models(
            params, models, dataset, trials, RuntimeOptions.from_environment()
        ).items():
            tuning.adopt_settings(name, dataset, best["settings"])
            print(f"models.{name}.per_dataset.{dataset}: {best['settings']}, validation AUC {best['valid_auc']:.4f}")


def gate(
    update: Annotated[bool, typer.Option("--update", help="Make the current metrics the baseline.")] = False,
) -> None:
    """Compare the study's AUCs with its baseline. Exit 1 on a change in either direction, or if the study is stale."""
    from knowtrace.config.params import read_params
    from knowtrace.report.metrics_file import read_metrics
    from knowtrace.study import directory, dvc_process
    from knowtrace.study.gate import compare_with_baseline, read_baseline, write_baseline

    with exit_on_error():
        directory.refresh_study(Path())
        tolerances = read_params().gate
        if stale := dvc_process.find_stale_stages():
            raise KnowtraceError(f"the metrics are out of date ({stale[0]} is stale): `knowtrace run` comes first")
        if update:
            write_baseline(read_metrics())
        verdicts = compare_with_baseline(read_baseline(), read_metrics(), tolerances)
    for verdict in verdicts:
        print("ok  " if verdict.passed else "FAIL", verdict.message)
    raise typer.Exit(0 if all(verdict.passed for verdict in verdicts) else 1)
