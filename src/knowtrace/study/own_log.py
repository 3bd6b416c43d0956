"""A study of a user's own log."""

import json
import shutil
from pathlib import Path

from knowtrace.config.params import LogParseOptions
from knowtrace.core import layout
from knowtrace.data.logs.log import Log, read_log, require_trainable
from knowtrace.data.sources import OWN
from knowtrace.models.base import Schedule
from knowtrace.study.directory import create_study
from knowtrace.study.params_file import edit_params
from knowtrace.training.batches import compute_max_batch_answers

DATASET = "log"
TRAINING_SHARE = 0.72  # of the students, in each fold


def create_study_for_log(directory: Path, log_path: Path, options: LogParseOptions) -> Log:
    """The log is read first, so that an invalid one creates no study. It is copied under a plain name."""
    log = read_log(log_path, options, log_path)
    require_trainable(log.answers, log_path)
    create_study(directory, OWN)
    suffixes = log_path.suffixes[-2:] if log_path.suffix.lower() == ".gz" else log_path.suffixes[-1:]
    suffix = "".join(x.lower() for x in suffixes if x[1:].isalnum() and x.isascii()) or ".csv"
    copy_path = directory / layout.RAW / DATASET / OWN / f"log{suffix}"
    copy_path.parent.mkdir(parents=True)
    shutil.copyfile(log_path, copy_path)
    entry = {"source": OWN, "file": copy_path.name, "reading": options.model_dump(exclude_defaults=True)}
    # DVC would interpolate ${…} in a name. Names are matched without their punctuation, so the $ is removed.
    entry = json.loads(json.dumps(entry).replace("${", "{"))
    batch_answers = compute_max_batch_answers(int(TRAINING_SHARE * log.answers.height))
    with edit_params(directory / layout.PARAMS) as content:
        content["datasets"][DATASET].update(entry)
        if batch_answers < Schedule().batch_answers:
            for settings in content["models"].values():
                settings.insert(0, "batch_answers", batch_answers)
    return log
