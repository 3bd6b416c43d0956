"""A study's cleaned data and folds, as the files that pyKT trains from. docs/pykt.md describes them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from knowtrace.config.params import FOLD_COUNT
from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import require_empty_directory, write_csv, write_json
from knowtrace.data.columns import GAP, HIDDEN_GAP
from knowtrace.data.encoded import Dataset, Split, get_data_paths, load_dataset, load_split
from knowtrace.training.batches import Windows, make_windows

WINDOW, PADDING = 200, -1
VALID, TRAIN, TEST = 0, 1, -1  # pyKT validates on the fold that it is given, and trains on the others
# pyKT's LPKT takes a row's first timestamp for an interval. This origin is clipped to the same interval in every row.
FIRST_TIMESTAMP_MS = 10**12

TextColumns = dict[str, list[str]]  # by pyKT's column name, one value per answer


def export_dataset(name: str, output_directory: Path) -> None:
    """Write one pyKT dataset per fold of the dataset `name`, since a pyKT dataset has only one test set."""
    if not all(path.exists() for path in get_data_paths(name).values()):
        raise KnowtraceError(f"this study has no cleaned dataset {name}; `knowtrace run` builds those of params.yaml")
    require_empty_directory(output_directory)
    dataset, splits = load_dataset(name), [load_split(name, fold) for fold in range(1, FOLD_COUNT + 1)]
    if splits[0].row_parts is not None:
        raise KnowtraceError("pyKT splits by student, so a study with `split.by: time` cannot be exported")
    columns_by_suffix = _format_columns(dataset)
    config = {
        f"{name}_fold{fold}": _export_fold(dataset, split, columns_by_suffix, output_directory / f"{name}_fold{fold}")
        for fold, split in enumerate(splits, 1)
    }
    write_json(output_directory / "data_config.json", config)


def compute_timestamps(dataset: Dataset) -> np.ndarray:
    """In milliseconds, the time at which each answer may be predicted. It never includes that answer's duration."""
    increments = dataset.features[GAP.name] + np.roll(dataset.features[HIDDEN_GAP.name], 1).astype(np.float64)
    milliseconds = np.round(1000 * increments).astype(np.int64).cumsum()
    return FIRST_TIMESTAMP_MS + milliseconds - milliseconds[dataset.starts[:-1]].repeat(dataset.lengths)


def _format_columns(dataset: Dataset) -> dict[str, TextColumns]:
    """By file name suffix. A concept is a joint skill, so that an answer stays one step.

    Question-level files list a question's separate skills, which pyKT's models for them combine.
    """
    catalogue = dataset.catalogue
    arrays = {"questions": dataset.question, "concepts": dataset.joint_skill, "responses": dataset.correct}
    if catalogue.has_times:
        arrays["timestamps"] = compute_timestamps(dataset)
    columns = {name: list(map(str, values.tolist())) for name, values in arrays.items()}
    if not catalogue.questions:
        return {"": columns}
    skill_sets = ["_".join(map(str, skills[skills < catalogue.skills])) for skills in catalogue.members]
    return {"": columns, "_quelevel": columns | {"concepts": [skill_sets[x] for x in dataset.joint_skill.tolist()]}}


def _export_fold(
    dataset: Dataset, split: Split, columns_by_suffix: Mapping[str, TextColumns], directory: Path
) -> dict[str, Any]:
    """Returns the fold's entry of pyKT's data_config.json."""
    # pyKT never scores a row's first answer, so windows that overlap by one score each other answer exactly once.
    windows_by_file = {
        "train_valid": {
            TRAIN: make_windows(dataset, split.train, WINDOW, 1),
            VALID: make_windows(dataset, split.valid, WINDOW, 1),
        },
        "test": {TEST: make_windows(dataset, split.test, WINDOW, 1)},
        "test_window": {TEST: make_windows(dataset, split.test, WINDOW, WINDOW // 2)},
    }
    file_names = {}
    for stem, windows_by_fold in windows_by_file.items():
        for suffix, columns in columns_by_suffix.items():
            file_names[f"{stem}_file{suffix}"] = f"{stem}_sequences{suffix}.csv"
            _write_sequences(directory / file_names[f"{stem}_file{suffix}"], dataset, columns, windows_by_fold)
    # GKT and LPKT read these two names to build their graph, Q-matrix and interval vocabulary.
    for stem in ("train_valid", "test"):
        file_names[f"{stem}_original_file"] = f"{stem}.csv"
        (directory / file_names[f"{stem}_file"]).copy(directory / f"{stem}.csv")
    catalogue = dataset.catalogue
    return file_names | {
        "dpath": str(directory.resolve()),
        "num_q": catalogue.questions,
        "num_c": max(catalogue.joint_skills, catalogue.skills if catalogue.questions else 0),
        "input_type": ["questions", "concepts"] if catalogue.questions else ["concepts"],
        "max_concepts": catalogue.members.shape[1],
        "maxlen": WINDOW,
        "emb_path": "",
        "folds": [VALID, TRAIN],
    }


def _write_sequences(
    path: Path, dataset: Dataset, columns: TextColumns, windows_by_fold: Mapping[int, Windows]
) -> None:
    def format_row(fold: int, start: int, length: int, context: int) -> dict[str, Any]:
        cells = {name: values[start : start + length] for name, values in columns.items()}
        cells["selectmasks"] = [str(PADDING)] * context + ["1"] * (length - context)
        padding = [str(PADDING)] * (WINDOW - length)
        student = dataset.get_student_indices(np.array(start))
        return {"fold": fold, "uid": student} | {name: ",".join(values + padding) for name, values in cells.items()}

    rows = (
        format_row(fold, *window)
        for fold, windows in windows_by_fold.items()
        for window in zip(windows.start.tolist(), windows.length.tolist(), windows.context.tolist(), strict=True)
    )
    write_csv(path, ["fold", "uid", *columns, "selectmasks"], rows)
