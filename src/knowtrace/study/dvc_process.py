"""Running DVC in the current study, with this Python."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

import psutil

from knowtrace.core.errors import KnowtraceError

DVC = [sys.executable, "-m", "dvc", "--wait-for-lock"]


def find_stale_stages() -> list[str]:
    status = subprocess.run([*DVC, "status", "--json"], capture_output=True, text=True)
    if status.returncode:
        raise KnowtraceError(f"dvc status failed: {status.stderr.strip()}")
    return list(json.loads(status.stdout))


def run_repro(*arguments: str) -> None:
    # Stages call `python`, which must be this one even where its environment is not activated.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    if subprocess.run([*DVC, "repro", *arguments], env={**os.environ, "PATH": path}).returncode:
        raise KnowtraceError("`dvc repro` failed. Finished work is kept for the next run")


@contextmanager
def terminate_children_on_signal() -> Iterator[None]:
    """On SIGINT or SIGTERM, terminate DVC, its stages and all workers, and exit with 128 plus the signal's number."""

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        for child in psutil.Process().children():
            _terminate_process_tree(child)
        message = f"\nStopped by {signal.Signals(signal_number).name}. Finished epochs are kept for the next run.\n"
        os.write(2, message.encode())  # `print` is not reentrant
        raise SystemExit(128 + signal_number)

    previous_handlers = {number: signal.signal(number, handle_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _terminate_process_tree(process: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        process.suspend()  # so that it starts no child after the listing
        for child in process.children():
            _terminate_process_tree(child)
        process.terminate()
        process.resume()
