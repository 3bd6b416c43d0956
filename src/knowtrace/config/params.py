"""The schema of params.yaml. Each model's own settings are typed in the model's file."""

import re
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from knowtrace.config.validation import StrictModel, parse_model
from knowtrace.core import layout
from knowtrace.core.files import read_yaml

TRAINING_STUDENTS = "training_students"  # the key of a learning curve's size, in a result row's `grid`
FOLD_COUNT = 5


def _require_unique(values: list[Any]) -> list[Any]:
    if len(set(values)) < len(values):
        raise ValueError(f"{values} repeats an entry")
    return values


# Names are used as file names, stage names and command-line arguments.
Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]
Names = Annotated[list[Name], AfterValidator(_require_unique)]
Fold = Annotated[int, Field(ge=1, le=FOLD_COUNT)]
Folds = Annotated[list[Fold], Field(min_length=1), AfterValidator(_require_unique)]
Seeds = Annotated[list[NonNegativeInt], Field(min_length=1), AfterValidator(_require_unique)]
Label = Annotated[str, Field(pattern=r"\S")]  # a display name in the report
Overrides = dict[str, Any]


class Simulation(StrictModel):
    students: PositiveInt = 1000
    mean_answers: int = Field(default=60, ge=4)
    clusters: PositiveInt = 4
    skills_per_cluster: int = Field(default=5, ge=2)
    questions_per_skill: PositiveInt = 10
    multi_skill_share: float = Field(default=0.25, ge=0, le=1)
    seed: NonNegativeInt = 0
    times: bool = False  # give each answer a time and a duration
    half_life_days: PositiveFloat | None = None  # of practice, so that students forget

    @model_validator(mode="after")
    def _require_times_for_forgetting(self) -> Self:
        if self.half_life_days and not self.times:
            raise ValueError("half_life_days needs `times: true`")
        return self


def _validate_copy_rules(rules: str) -> str:
    for rule in rules.split(","):
        if not re.fullmatch(r"none|certain|adjacent|blocks|all|\d+(\.\d+)?s|([2-9]|[1-9]\d+)x", rule):
            raise ValueError(f"{rule!r} is not one of none, certain, adjacent, blocks, all, Ns (as 2s) or Nx (as 3x)")
    return rules


def _validate_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not an encoding; examples are utf-8, cp1252 and gbk") from None
    return name


def _stringify_keys(values: Any) -> Any:
    """YAML and Python callers write the code 1 as a number."""
    return {str(key): value for key, value in values.items()} if isinstance(values, dict) else values


Role = Literal["student", "question", "skills", "correct", "time", "duration"]
TimeMarks = Literal["start", "submission"]
TimeUnit = Literal["ns", "us", "ms", "s", "min", "h", "d"]
DateOrder = Literal["dmy", "mdy", "ymd"]
CorrectValues = Annotated[dict[str, Literal["correct", "wrong", "skip"]], BeforeValidator(_stringify_keys)]


class LogParseOptions(StrictModel):
    """Each option settles one ambiguity of a user's log. docs/log-formats.md describes them."""

    columns: dict[Role, str] = {}  # "" leaves a role unused; "A+B" combines columns
    dates: DateOrder | None = None
    time_marks: TimeMarks | None = None
    time_unit: Literal[TimeUnit, "none"] | None = None  # of numeric times; with "none", times only order the rows
    duration_unit: TimeUnit | None = None
    pass_mark: float | None = None  # the lowest score that counts as correct
    correct_values: CorrectValues | None = None
    skill_separator: Annotated[str, Field(min_length=1)] | None = None
    skill_rows: Literal["merge", "separate"] | None = None  # for rows that differ only in their skills
    copies: Annotated[str, AfterValidator(_validate_copy_rules)] | None = None
    row_order: Literal["oldest-first", "newest-first"] | None = None  # for rows with equal times
    layout: Literal["long", "wide", "sequences"] | None = None
    encoding: Annotated[str, AfterValidator(_validate_encoding)] | None = None
    sheet: str | None = None


def parse_options(values: Mapping[str, Any]) -> LogParseOptions:
    """From keywords or command-line options, where None stands for one that was not given."""
    given = {name: dict(x) if isinstance(x, Mapping) else x for name, x in values.items() if x is not None}
    return parse_model(LogParseOptions, given, "options")


Availability = Literal["before", "after"]  # whether a column's value is known before its row's answer
FileName = Annotated[str, Field(pattern=r"^[\w-]+(\.\w+)+$")]
RESERVED_FEATURE_NAMES = ("question", "joint_skill", "correct", "gap", "hidden_gap", "duration")


class DatasetParams(StrictModel):
    source: Name
    label: Label | None = None
    sample: PositiveInt | None = None  # keep this many students
    sha256: dict[str, Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]] = {}  # accept other copies of files
    simulation: Simulation = Simulation()
    file: FileName = "log.csv"  # of `source: own`, in its raw directory
    reading: LogParseOptions = LogParseOptions()
    features: dict[Annotated[str, Field(min_length=1)], Availability] = {}  # extra columns of `file`
    question_features: FileName | None = None  # a table of vectors by question id, in the dataset's raw directory

    @model_validator(mode="after")
    def _validate_features(self) -> Self:
        if self.features and self.source != "own":
            raise ValueError("features are columns of your own log, so they need `source: own`")
        if name := next((name for name in self.features if name in RESERVED_FEATURE_NAMES), None):
            raise ValueError(
                f"features: {name} is reserved for a built-in column ({', '.join(RESERVED_FEATURE_NAMES)}); "
                "rename the log's column"
            )
        return self


class SplitParams(StrictModel):
    seed: NonNegativeInt
    by: Literal["student", "time"] = "student"


class EvaluationParams(StrictModel):
    # For multi-step-ahead prediction: the fractions of each test history that are observed.
    multi_step: Annotated[list[Annotated[float, Field(gt=0, lt=1)]], AfterValidator(_require_unique)] = []

    def get_multi_step_keys(self) -> list[str]:
        """`multi_step` as the keys of a record's scores, in ascending order."""
        return [str(fraction) for fraction in sorted(self.multi_step)]


class TrainParams(StrictModel):
    datasets: Names = Field(min_length=1)
    folds: Folds
    seed: NonNegativeInt | None = None
    seeds: Seeds | None = None  # in place of `seed`: train each fold once per seed
    max_epochs: PositiveInt
    patience: PositiveInt

    @model_validator(mode="after")
    def _require_seed_or_seeds(self) -> Self:
        if (self.seed is None) == (self.seeds is None):
            raise ValueError("give either seed or seeds")
        return self

    def get_seeds(self) -> list[int]:
        return self.seeds or [self.seed or 0]


class ModelParams(StrictModel):
    """Any other key is a setting of the model."""

    model_config = ConfigDict(extra="allow")

    model: Name | None = None  # the model to train; by default, the one with the entry's name
    label: Label | None = None
    datasets: Names | None = None  # train on these only
    one_fold_on: Names = []  # on these datasets, train the first of `train.folds` alone
    per_dataset: dict[Name, Overrides] = {}


class Experiment(StrictModel):
    model: Name
    dataset: Name


class AblationTable(StrictModel):
    split: Literal["test", "valid"] = "test"
    curves: bool = False  # also draw the loss curves
    variants: dict[str, Overrides] = {}
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    training_students: list[PositiveInt] = []  # a learning curve: the sizes of the training set

    @model_validator(mode="after")
    def _require_one_row_source(self) -> Self:
        if sum(map(bool, (self.variants, self.grid, self.training_students))) != 1:
            raise ValueError("give either variants or grid or training_students")
        if self.grid and self.split != "valid":
            raise ValueError("a grid is for choosing settings, so it needs `split: valid`")
        return self

    def list_variants(self) -> Iterator[tuple[str, Overrides]]:
        yield from self.variants.items()
        for values in product(*self.grid.values()) if self.grid else ():
            overrides = dict(zip(self.grid, values, strict=True))
            yield " ".join(f"{key}={value}" for key, value in overrides.items()), overrides


class Ablation(Experiment):
    folds: Folds
    seeds: Seeds | None = None  # by default, those of the model's entry
    tables: dict[Name, AblationTable]


class AuditStep(StrictModel):
    label: str
    replica: bool = False  # train the audit's replica in place of its model
    settings: Overrides = {}
    procedure: Overrides = {}
    run: bool = True


class Audit(Experiment):
    replica: Name
    fold: Fold
    steps: list[AuditStep] = Field(min_length=1)


class Analysis(StrictModel):
    dataset: Name
    fold: Fold
    clusters: int = Field(ge=2)


class GateParams(StrictModel):
    tolerance: PositiveFloat
    per_model: dict[Name, PositiveFloat] = {}  # other tolerances; a model that is not run may keep its own


class Params(StrictModel):
    datasets: dict[Name, DatasetParams]
    split: SplitParams
    train: TrainParams
    models: dict[Name, ModelParams] = Field(min_length=1)
    ablations: dict[Name, Ablation]
    audits: dict[Name, Audit]
    kqn_analyses: dict[Name, Analysis]
    gate: GateParams
    evaluation: EvaluationParams = EvaluationParams()

    @model_validator(mode="after")
    def _require_known_names(self) -> Self:
        def require_known(key: str, name: str, section: str, known: Any) -> None:
            if name not in known:
                raise ValueError(f"{key}: {name} is not in {section} ({', '.join(known)})")

        for dataset in self.train.datasets:
            require_known("train.datasets", dataset, "datasets", self.datasets)
        for name, model in self.models.items():
            for key in ("datasets", "one_fold_on", "per_dataset"):
                for dataset in getattr(model, key) or ():
                    require_known(f"models.{name}.{key}", dataset, "datasets", self.datasets)
        for section, experiments in (("ablations", self.ablations), ("audits", self.audits)):
            for name, experiment in experiments.items():
                require_known(f"{section}.{name}.model", experiment.model, "models", self.models)
                require_known(f"{section}.{name}.dataset", experiment.dataset, "train.datasets", self.train.datasets)
        for name, analysis in self.kqn_analyses.items():
            for needed in ("kqn", "dkt"):
                require_known(f"kqn_analyses.{name}", needed, "models", self.models)
                if self.get_model_name(needed) != needed:
                    raise ValueError(f"kqn_analyses.{name}: models.{needed} must not name another model")
            require_known(f"kqn_analyses.{name}.dataset", analysis.dataset, "datasets", self.datasets)
        return self

    def get_model_name(self, entry_name: str) -> str:
        """The model that the entry `entry_name` of `models` trains."""
        return self.models[entry_name].model or entry_name

    def resolve_settings(self, entry_name: str, dataset: str | None = None, seed: int | None = None) -> Overrides:
        """An entry's unvalidated settings: `train`, overridden by the entry, and then by its `per_dataset`.

        `seed` is one of the seeds of `train`, and by default the first.
        """
        entry = self.models[entry_name]
        schedule = self.train.model_dump(include={"max_epochs", "patience"})
        schedule["seed"] = self.train.get_seeds()[0] if seed is None else seed
        return schedule | (entry.model_extra or {}) | entry.per_dataset.get(dataset or "", {})


def read_params() -> Params:
    return parse_model(Params, read_yaml(layout.PARAMS), layout.PARAMS)
