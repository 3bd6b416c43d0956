"""The trainings that KQN's analyses compare, and their inputs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from knowtrace.analyses.dkt_kqn import DKTOnKQN, DKTOnKQNSettings, WithSkillVectors
from knowtrace.config.params import Analysis, Params
from knowtrace.core import layout
from knowtrace.experiments.planned_rows import PlannedRow
from knowtrace.experiments.results import RowSpec
from knowtrace.experiments.training_run import TrainingRun
from knowtrace.models import load_model

TABLE = "kqn_vectors"


def make_kqn_rows(analysis: Analysis, params: Params) -> list[PlannedRow]:
    """The rows for KQN with the settings of `params`, for three variants of it, and for DKT, in that order."""

    def make_row(variant: str, name: str, **overrides: Any) -> PlannedRow:
        model = load_model(name)
        settings = model.Settings(**params.resolve_settings(name, analysis.dataset) | overrides)
        training = TrainingRun(analysis.dataset, analysis.fold, model, settings)
        return PlannedRow(RowSpec(table=TABLE, variant=variant), [training])

    base_settings = make_row("", "kqn").trainings[0].settings.model_dump()
    size = base_settings["vector_size"]
    return [
        make_row(f"d={size}", "kqn"),
        make_row(f"d={size}, another seed", "kqn", seed=base_settings["seed"] + 1),
        *(make_row(f"d={other_size}", "kqn", vector_size=other_size) for other_size in (max(1, size // 2), 2 * size)),
        make_row("DKT", "dkt"),
    ]


def make_transfer_row(rows: Sequence[PlannedRow]) -> PlannedRow:
    """DKT, with its own settings, on the skill vectors of `rows[0]`. `rows` come from `make_kqn_rows`."""
    kqn, dkt = rows[0].trainings[0], rows[-1].trainings[0]
    embedding = kqn.settings.model_dump()["vector_size"]
    settings = DKTOnKQNSettings.model_validate(dkt.settings.model_dump() | {"embedding": embedding})
    procedure = WithSkillVectors(vectors_file=get_vectors_file(kqn).as_posix())
    training = TrainingRun(kqn.dataset, kqn.fold, DKTOnKQN, settings, procedure)
    return PlannedRow(RowSpec(table=TABLE, variant="DKT+KQN"), [training])


def get_vectors_file(kqn: TrainingRun) -> Path:
    """The path contains the cache key of `kqn`, so the key of a training that reads the file depends on it."""
    return kqn.directory / "skill_vectors.safetensors"


def read_skills(dataset: str) -> dict[str, list[Any]]:
    """Each skill's name, and its true cluster if the dataset is simulated."""
    return pq.ParquetFile(layout.CLEAN / dataset / "skills.parquet").read(["name", "cluster"]).to_pydict()
