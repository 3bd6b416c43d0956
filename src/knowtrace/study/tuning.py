"""Searching models' settings with Optuna, on fold 1's validation students, with one budget for all."""

import contextlib
from pathlib import Path
from typing import Any

import optuna
from pydantic import ValidationError
from ruamel.yaml import CommentedMap

from knowtrace.config.params import Overrides, Params
from knowtrace.config.runtime import RuntimeOptions
from knowtrace.core import layout
from knowtrace.core.errors import DivergedError, KnowtraceError
from knowtrace.core.files import read_json, write_json
from knowtrace.data.encoded import compute_data_hash, has_questions, has_times
from knowtrace.experiments.format1 import compute_byte_hash
from knowtrace.experiments.planned_rows import find_pending_trainings
from knowtrace.experiments.procedure import Procedure
from knowtrace.experiments.pruning import PrunedProcedure, is_out_of_reach
from knowtrace.experiments.record_cache import find_record
from knowtrace.experiments.training_run import TrainingRun, get_code_versions
from knowtrace.experiments.workers import run_trainings
from knowtrace.models import load_model
from knowtrace.study.params_file import edit_params
from knowtrace.study.search_space import decode_settings, encode_settings, make_distributions

FORMAT = 2
FORMAT1_FIELDS = ("fixed", "trials")  # unchanged in format 2
TUNING_DIRECTORY = Path("runs/tuning")
RANDOM_TRIALS = 8  # before the sampler starts to model the results


class Search:
    """One model's trials on one dataset, kept in a file. The first is the settings that params.yaml had."""

    def __init__(self, params: Params, name: str, dataset: str) -> None:
        self.model = load_model(params.get_model_name(name))
        self.dataset, self.file = dataset, TUNING_DIRECTORY / f"{dataset}-{name}.json"
        if self.model.needs_questions and not has_questions(dataset):
            raise KnowtraceError(f"{name} needs question ids, which {dataset} lacks")
        if self.model.needs_times and not has_times(dataset):
            raise KnowtraceError(f"{name} needs times, which {dataset} lacks")
        self.distributions = make_distributions(self.model)
        settings = self.model.Settings(**params.resolve_settings(name, dataset)).model_dump()
        self.initial_settings = {key: settings.pop(key) for key in self.distributions}
        self.fixed = settings
        versions = get_code_versions(self.model)
        self.header = {"format": FORMAT, "data_hash": compute_data_hash(dataset), **versions, "fixed": self.fixed}
        stored: dict[str, Any] = read_json(self.file) if self.file.exists() else self.header | {"trials": []}
        if stored.get("format") == 1 and stored.get("data_hash") == compute_byte_hash(dataset):
            # Format 1 recorded no versions and no source hash.
            stored = self.header | {"protocol": 1, "model_version": 1} | {key: stored[key] for key in FORMAT1_FIELDS}
            write_json(self.file, stored)
        if any(stored.get(key) != value for key, value in self.header.items()):
            raise KnowtraceError(
                f"{self.file} is a search on other data, other settings or another version of the model; "
                "delete it to start again"
            )
        self.trials: list[dict[str, Any]] = stored["trials"]

    @property
    def best_auc(self) -> float:
        """0 until a trial has finished."""
        return max((trial["valid_auc"] or 0.0 for trial in self.trials), default=0.0)

    def propose_settings(self) -> Overrides:
        """A function of the earlier trials alone, so that a resumed search equals an uninterrupted one."""
        if not self.trials:
            return self.initial_settings
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=len(self.trials))
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for trial in self.trials:
            with contextlib.suppress(ValueError):  # the initial settings may be outside the space
                parameters, auc = encode_settings(self.model, trial["settings"]), trial["valid_auc"] or 0.5
                study.add_trial(optuna.create_trial(params=parameters, distributions=self.distributions, value=auc))
        return decode_settings(self.model, study.ask(self.distributions).params)

    def plan_trial(self, settings: Overrides) -> TrainingRun | None:
        """None if `settings` are invalid in combination, such as heads that do not divide a size."""
        procedure = PrunedProcedure(target_auc=self.best_auc) if self.best_auc else Procedure()
        try:
            return TrainingRun(self.dataset, 1, self.model, self.model.Settings(**self.fixed | settings), procedure)
        except ValidationError as error:
            print(f"note: the trial {settings} of {self.model.name()} is invalid: {error.errors()[0]['msg']}")
            return None

    def record_trial(self, settings: Overrides, training: TrainingRun | None, runtime: RuntimeOptions) -> None:
        trial: dict[str, Any] = {"settings": settings, "valid_auc": None}
        with contextlib.suppress(DivergedError):
            if training:
                run_trainings(find_pending_trainings([training], "valid"), runtime)
                record = find_record(training.identity, "valid") or training.read_record()
                curve = record.curves.valid_auc
                is_pruned = is_out_of_reach(self.best_auc, curve)
                trial |= {"valid_auc": record.valid.auc, "epochs": len(curve), "pruned": is_pruned}
        self.trials.append(trial)
        write_json(self.file, self.header | {"trials": self.trials})

    def get_best_trial(self, trial_count: int) -> dict[str, Any]:
        finished = [trial for trial in self.trials[:trial_count] if trial["valid_auc"] is not None]
        if not finished:
            raise KnowtraceError(f"every trial of {self.model.name()} diverged")
        return max(finished, key=lambda trial: trial["valid_auc"])


def tune_models(
    params: Params, names: list[str], dataset: str, trial_count: int, runtime: RuntimeOptions
) -> dict[str, dict[str, Any]]:
    """Each model's best trial. The models' trials run concurrently, one of each at a time."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    searches = {name: Search(params, name, dataset) for name in names}
    while unfinished := [search for search in searches.values() if len(search.trials) < trial_count]:
        proposals = [search.propose_settings() for search in unfinished]
        trainings = [search.plan_trial(settings) for search, settings in zip(unfinished, proposals, strict=True)]
        with contextlib.suppress(DivergedError):  # `record_trial` determines which trial diverged
            run_trainings(find_pending_trainings(filter(None, trainings), "valid"), runtime)
        for search, settings, training in zip(unfinished, proposals, trainings, strict=True):
            search.record_trial(settings, training, runtime)
    return {name: search.get_best_trial(trial_count) for name, search in searches.items()}


def adopt_settings(name: str, dataset: str, settings: Overrides) -> None:
    """Write the settings under the model's `per_dataset` in params.yaml, keeping its comments."""
    with edit_params(layout.PARAMS) as content:
        parent = content["models"]
        for key in (name, "per_dataset", dataset):
            entry = parent.get(key, CommentedMap()).copy()  # an alias may share it with another model
            entry.yaml_set_anchor(None)
            parent[key] = entry
            parent = entry
        parent.update(settings)
        parent.fa.set_flow_style()
