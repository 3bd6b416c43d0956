"""From params.yaml to each training stage's trainings. Building a plan validates every setting in it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

from knowtrace.analyses.kqn_cache import find_cached_analysis, get_analysis_versions
from knowtrace.analyses.kqn_rows import make_kqn_rows
from knowtrace.analyses.protocol_overrides import ProtocolOverrides
from knowtrace.config.params import TRAINING_STUDENTS, Overrides, Params
from knowtrace.config.validation import parse_model
from knowtrace.core import layout
from knowtrace.core.errors import KnowtraceError
from knowtrace.data.sources import find_source
from knowtrace.experiments.cache_key import canonicalise
from knowtrace.experiments.plan_files import PlanDescription, RowDescription
from knowtrace.experiments.planned_rows import PlannedRow, find_pending_trainings
from knowtrace.experiments.procedure import Procedure
from knowtrace.experiments.results import RowSpec, Status
from knowtrace.experiments.subsampling import SubsampledProcedure
from knowtrace.experiments.training_run import TrainingRun
from knowtrace.models import load_model
from knowtrace.models.base import Model


@dataclass(frozen=True)
class Plan:
    """The rows of the DVC stage `stage@name`."""

    stage: str
    name: str
    dataset: str
    model: type[Model]
    rows: Sequence[PlannedRow]
    versions: dict[str, int] = field(default_factory=dict)
    multi_step: list[str] = field(default_factory=list)

    @cached_property
    def description(self) -> PlanDescription:
        return PlanDescription(
            format=layout.RESULT_FORMAT,
            dataset=self.dataset,
            uses_questions=self.model.uses_questions,
            needs_questions=self.model.needs_questions,
            uses_times=self.model.uses_times,
            needs_times=self.model.needs_times,
            rows=[
                RowDescription(spec=row.spec, recipes=[canonicalise(training.recipe) for training in row.trainings])
                for row in self.rows
            ],
            versions=self.versions,
            multi_step=self.multi_step,
        )

    def get_applicable_rows(self) -> Sequence[PlannedRow]:
        """`rows`, or none if the dataset lacks the question ids or times that the model needs."""
        return [] if self.description.find_unmet_requirement() else self.rows

    def list_trainings(self) -> list[TrainingRun]:
        """Every training of the applicable rows, finished or not."""
        return [training for row in self.get_applicable_rows() for training in row.trainings]

    def find_pending_trainings(self) -> list[TrainingRun]:
        """The trainings that must run before the stage can write its result."""
        return [
            training
            for row in self.get_applicable_rows()
            for training in find_pending_trainings(row.trainings, row.spec.split)
        ]


class AnalysisPlan(Plan):
    def find_pending_trainings(self) -> list[TrainingRun]:
        """An analysis needs weights, so an imported record does not replace one of its trainings."""
        return [] if find_cached_analysis(self.rows) else self.list_trainings()


def plan_training(params: Params, dataset: str, entry_name: str) -> Plan:
    """The main table's cell for the entry `entry_name` of `params.models` on `dataset`."""
    model, entry = _load_entry_model(params, entry_name), params.models[entry_name]
    key = f"models.{entry_name}" + (f".per_dataset.{dataset}" if dataset in entry.per_dataset else "")
    folds = params.train.folds[: 1 if dataset in entry.one_fold_on else None]
    trainings = _make_trainings(dataset, folds, model, _list_settings_by_seed(params, entry_name, dataset), key)
    is_included = entry.datasets is None or dataset in entry.datasets
    row = PlannedRow(RowSpec(), trainings) if is_included else PlannedRow(RowSpec(status=Status.NOT_RUN))
    return Plan(
        "train", f"{dataset}-{entry_name}", dataset, model, [row], multi_step=params.evaluation.get_multi_step_keys()
    )


def plan_ablation(params: Params, name: str) -> Plan:
    ablation, rows = params.ablations[name], []
    model = _load_entry_model(params, ablation.model)
    settings_by_seed = _list_settings_by_seed(params, ablation.model, ablation.dataset)
    if ablation.seeds:
        settings_by_seed = [settings_by_seed[0] | {"seed": seed} for seed in ablation.seeds]
    for table_name, table in ablation.tables.items():
        for variant, overrides in table.list_variants():
            key = f"ablations.{name}.tables.{table_name}." + (f"variants.{variant}" if table.variants else "grid")
            variant_settings = [settings | overrides for settings in settings_by_seed]
            spec = RowSpec(table=table_name, variant=variant, grid=overrides if table.grid else {}, split=table.split)
            rows.append(
                PlannedRow(spec, _make_trainings(ablation.dataset, ablation.folds, model, variant_settings, key))
            )
        for count in dict.fromkeys(table.training_students):
            key, procedure = f"models.{ablation.model}", SubsampledProcedure(training_students=count)
            trainings = _make_trainings(ablation.dataset, ablation.folds, model, settings_by_seed, key)
            spec = RowSpec(
                table=table_name, variant=f"{count} students", grid={TRAINING_STUDENTS: count}, split=table.split
            )
            rows.append(PlannedRow(spec, [replace(training, procedure=procedure) for training in trainings]))
    return Plan("ablate", name, ablation.dataset, model, rows)


def plan_audit(params: Params, name: str) -> Plan:
    """An audit trains one fold, with the first seed."""
    audit, rows = params.audits[name], []
    model, replica = _load_entry_model(params, audit.model), _load_named_model(audit.replica, f"audits.{name}.replica")
    for index, step in enumerate(audit.steps):
        key, step_model = f"audits.{name}.steps.{index}", replica if step.replica else model
        values = params.resolve_settings(audit.model, audit.dataset) | step.settings
        settings = parse_model(step_model.Settings, values, layout.PARAMS, f"{key}.settings")
        # Without overrides the step has the protocol's procedure, and so shares the main table's training.
        procedure_type = ProtocolOverrides if step.procedure else Procedure
        procedure = parse_model(procedure_type, step.procedure, layout.PARAMS, f"{key}.procedure")
        may_leak = step_model is not model or bool(step.procedure)
        training = TrainingRun(audit.dataset, audit.fold, step_model, settings, procedure, may_leak)
        spec = RowSpec(table=name, variant=step.label, status=Status.TRAINED if step.run else Status.NOT_RUN)
        rows.append(PlannedRow(spec, [training] if step.run else []))
    return Plan("audit", name, audit.dataset, model, rows)


def plan_kqn_analysis(params: Params, name: str) -> Plan:
    analysis = params.kqn_analyses[name]
    rows = make_kqn_rows(analysis, params)
    return AnalysisPlan(
        "analyse_kqn", name, analysis.dataset, rows[0].trainings[0].model, rows, get_analysis_versions()
    )


PLANNERS: dict[str, Callable[..., Plan]] = {"train": plan_training, "ablate": plan_ablation, "audit": plan_audit}


def make_all_plans(params: Params) -> dict[str, Plan]:
    """Every training stage's plan, by its name in DVC. Also validates the sources and settings that no stage uses."""
    for dataset, dataset_params in params.datasets.items():
        find_source(dataset, dataset_params)
    for name, entry in params.models.items():
        parse_model(
            _load_entry_model(params, name).Settings, params.resolve_settings(name), layout.PARAMS, f"models.{name}"
        )
        for dataset in entry.per_dataset:
            plan_training(params, dataset, name)
    plans = [
        *(plan_training(params, dataset, name) for dataset in params.train.datasets for name in params.models),
        *(plan_ablation(params, name) for name in params.ablations),
        *(plan_audit(params, name) for name in params.audits),
        *(plan_kqn_analysis(params, name) for name in params.kqn_analyses),
    ]
    return {f"{plan.stage}@{plan.name}": plan for plan in plans}


def _list_settings_by_seed(params: Params, entry_name: str, dataset: str) -> list[Overrides]:
    return [params.resolve_settings(entry_name, dataset, seed) for seed in params.train.get_seeds()]


def _make_trainings(
    dataset: str, folds: list[int], model: type[Model], settings_by_seed: list[Overrides], key: str
) -> list[TrainingRun]:
    """One training per fold and distinct seed: an entry or variant that sets `seed` has that seed alone."""
    validated = (parse_model(model.Settings, values, layout.PARAMS, key) for values in settings_by_seed)
    distinct = {settings.seed: settings for settings in validated}.values()
    return [TrainingRun(dataset, fold, model, settings) for fold, settings in product(folds, distinct)]


def _load_entry_model(params: Params, entry_name: str) -> type[Model]:
    key = f"models.{entry_name}" + (".model" if params.models[entry_name].model else "")
    return _load_named_model(params.get_model_name(entry_name), key)


def _load_named_model(name: str, key: str) -> type[Model]:
    """`key` is the position of `name` in params.yaml, for the error message."""
    try:
        return load_model(name)
    except KnowtraceError as error:
        raise KnowtraceError(f"{layout.PARAMS}: {key}: {error}") from None
