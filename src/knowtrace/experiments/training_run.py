"""One training: a model with its settings on one fold, cached on disk so that it never runs twice."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
from filelock import FileLock
from safetensors import SafetensorError

from knowtrace.config.runtime import RuntimeOptions
from knowtrace.core.files import wrap_disk_full_errors, write_json
from knowtrace.core.source_hash import find_model_sources
from knowtrace.data.encoded import Dataset, compute_data_hash, get_data_paths
from knowtrace.experiments.execution import CHECKPOINT, WEIGHTS, train_and_evaluate
from knowtrace.experiments.procedure import PROTOCOL_VERSION, Procedure
from knowtrace.experiments.record_cache import RECORD, get_training_directory, read_cache_file
from knowtrace.experiments.records import Record
from knowtrace.models import CUSTOM_MODEL_DIRECTORY, get_source_hash, load_model
from knowtrace.models.base import Model, Schedule


def get_code_versions(model: type[Model]) -> dict[str, Any]:
    """The part of a cache key that represents code. Only a study's own model contributes its source."""
    versions: dict[str, Any] = {"protocol": PROTOCOL_VERSION, "model_version": model.version}
    if source_hash := get_source_hash(model):
        versions["source_hash"] = source_hash
    return versions


@dataclass(frozen=True)
class TrainingRun:
    dataset: str
    fold: int
    model: type[Model]
    settings: Schedule
    procedure: Procedure = field(default_factory=Procedure)
    may_leak: bool = False  # for the audit alone

    def __reduce__(self) -> tuple[Any, ...]:
        """A study's own model is not importable, so another process loads it again by name."""
        model = self.model.name() if get_source_hash(self.model) else self.model
        return _unpickle_training, (
            self.dataset,
            self.fold,
            model,
            self.settings.model_dump(),
            self.procedure,
            self.may_leak,
        )

    @property
    def recipe(self) -> dict[str, Any]:
        """`identity` without the data, so that a plan can be written before the data is built."""
        departures = self.procedure.model_dump(exclude_defaults=True)
        return {
            "fold": self.fold,
            "model": self.model.name(),
            **get_code_versions(self.model),
            "settings": self.settings.model_dump(),
            "departures": departures,
            # An unchecked training must not share its key with a training of another table.
            **({"may_leak": True} if self.may_leak and not departures else {}),
        }

    @cached_property
    def identity(self) -> dict[str, Any]:
        """The fields of the cache key: two trainings that agree in these are the same training."""
        return {"dataset": self.dataset, "data_hash": compute_data_hash(self.dataset), **self.recipe}

    @cached_property
    def directory(self) -> Path:
        return get_training_directory(self.identity)

    @property
    def inputs(self) -> tuple[Path, ...]:
        """The files of the study that it reads."""
        sources = (
            find_model_sources(CUSTOM_MODEL_DIRECTORY / f"{self.model.name()}.py")
            if get_source_hash(self.model)
            else []
        )
        return *get_data_paths(self.dataset).values(), *self.procedure.get_input_paths(), *sources

    @property
    def label(self) -> str:
        return f"{self.model.name()} on {self.dataset}, fold {self.fold}"

    @property
    def finished(self) -> bool:
        """Whether `directory` holds its record, and so its weights. An imported record does not count."""
        return read_cache_file(self.directory / RECORD, Record) is not None

    def read_record(self) -> Record:
        """The local record. The training must be `finished`."""
        return Record.model_validate_json((self.directory / RECORD).read_bytes())

    def run(self, runtime: RuntimeOptions) -> Record:
        """Train unless `finished`, and return the record."""
        with wrap_disk_full_errors(self.directory):
            self.directory.mkdir(parents=True, exist_ok=True)
            with FileLock(self.directory / "lock"):  # concurrent stages and threads may request the same training
                if (record := read_cache_file(self.directory / RECORD, Record)) is None:
                    record = Record.model_validate({"training": self.identity, **train_and_evaluate(self, runtime)})
                    write_json(self.directory / RECORD, record.to_json())
                    (self.directory / CHECKPOINT).unlink(missing_ok=True)
        return record

    def load_trained_model(self, dataset: Dataset, runtime: RuntimeOptions) -> Model:
        self.run(runtime)
        try:
            weights = safetensors.torch.load_file(self.directory / WEIGHTS)
        except (FileNotFoundError, SafetensorError):
            print(f"note: {self.directory / WEIGHTS} is missing or damaged, so it is trained again", flush=True)
            (self.directory / RECORD).unlink()
            self.run(runtime)
            weights = safetensors.torch.load_file(self.directory / WEIGHTS)
        model = self.model(self.settings, dataset.catalogue)
        model.load_state_dict(weights)
        return model.eval()


def _unpickle_training(
    dataset: str, fold: int, model: str | type[Model], values: dict[str, Any], *rest: Any
) -> TrainingRun:
    model_class = load_model(model) if isinstance(model, str) else model
    return TrainingRun(dataset, fold, model_class, model_class.Settings(**values), *rest)
