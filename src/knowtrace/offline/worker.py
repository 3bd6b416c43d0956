"""Runs the trainings of an unpacked bundle, and writes their records to the file that its argument names."""

import pickle
import signal
import sys
import time
from pathlib import Path

from knowtrace.config.runtime import RuntimeOptions
from knowtrace.core.allocator import retain_freed_memory
from knowtrace.core.errors import exit_on_error
from knowtrace.core.files import write_json
from knowtrace.core.layout import RESULT_FORMAT
from knowtrace.experiments.workers import run_trainings

TRAININGS_FILE = "trainings.pickle"


def run_packed_trainings(records_path: Path) -> None:
    """The finished trainings' records are written after an error or a scheduler's SIGTERM too."""
    trainings, start_time = pickle.loads(Path(TRAININGS_FILE).read_bytes()), time.perf_counter()
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        run_trainings(trainings, RuntimeOptions.from_environment())
    finally:
        wall_seconds = round(time.perf_counter() - start_time, 1)
        records = [training.read_record().to_json() for training in trainings if training.finished]
        write_json(records_path, {"format": RESULT_FORMAT, "wall_seconds": wall_seconds, "records": records})
        print(
            f"Wrote the records of {len(records)} of {len(trainings)} trainings to {records_path}, in {wall_seconds} s."
        )


if __name__ == "__main__":
    retain_freed_memory()
    with exit_on_error():
        run_packed_trainings(Path(sys.argv[1]))
