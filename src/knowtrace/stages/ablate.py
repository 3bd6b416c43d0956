"""Stage `ablate NAME`: the variants of one model on one dataset."""

import sys

from knowtrace.core.allocator import retain_freed_memory
from knowtrace.core.errors import exit_on_error
from knowtrace.stages.training_stage import run_training_stage


def main(name: str) -> None:
    run_training_stage("ablate", name)


if __name__ == "__main__":
    retain_freed_memory()
    with exit_on_error():
        main(*sys.argv[1:])
