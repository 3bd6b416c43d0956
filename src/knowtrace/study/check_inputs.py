"""The settings and the dataset with which `knowtrace check` trains a model."""

from pathlib import Path

from knowtrace.config.params import read_params
from knowtrace.config.validation import parse_model
from knowtrace.core import layout
from knowtrace.core.errors import KnowtraceError
from knowtrace.data.encoded import Dataset, get_data_paths, load_dataset
from knowtrace.models import get_source_hash
from knowtrace.models.base import Model, Schedule
from knowtrace.study import dvc_process
from knowtrace.study.directory import is_study, refresh_study


def load_check_inputs(model: type[Model], dataset_name: str | None) -> tuple[Schedule, Dataset | None]:
    """The study's settings and real data, since a custom model may depend on its catalogue's ids or features.

    `dataset_name` is built if necessary. Without it, a custom model that params.yaml lists gets its first dataset that
    is already built, so that nothing is downloaded. Any other gets its default settings, and None for simulated data.
    """
    if dataset_name is not None:
        refresh_study(Path())
    elif not (is_study(Path()) and get_source_hash(model)):
        return model.Settings(), None
    params = read_params()
    entry = params.models.get(model.name())
    if dataset_name is None:
        candidates = (entry.datasets or params.train.datasets) if entry else []
        dataset_name = next((name for name in candidates if all(map(Path.exists, get_data_paths(name).values()))), None)
        if dataset_name is None:
            return model.Settings(), None
    elif dataset_name in params.datasets:
        dvc_process.run_repro(f"folds@{dataset_name}", f"graph@{dataset_name}")
    else:
        raise KnowtraceError(f"{dataset_name} is not in datasets of {layout.PARAMS} ({', '.join(params.datasets)})")
    values = params.resolve_settings(model.name(), dataset_name) if entry else {}
    return parse_model(model.Settings, values, layout.PARAMS, f"models.{model.name()}"), load_dataset(dataset_name)
