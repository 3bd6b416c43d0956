"""The commands that should feel instant, in a study that is up to date. The median of five runs."""

import statistics
import sys
from pathlib import Path

from benchmarks.common import Selection, record_row, run_python
from knowtrace.core.errors import KnowtraceError
from knowtrace.study.dvc_process import find_stale_stages


def run(_: Selection) -> None:
    if find_stale_stages():
        raise KnowtraceError("the study is out of date, so `dvc repro` would not be idle")
    for program, *arguments in (["knowtrace", "--help"], ["dvc", "repro"]):
        script = str(Path(sys.executable).with_name(program))
        elapsed_seconds = statistics.median(run_python(script, *arguments)[0] for _ in range(5))
        record_row("benchmarks/commands", {"command": " ".join([program, *arguments])}, seconds=elapsed_seconds)
