"""Stage `analyse_kqn NAME`: the KQN paper's analyses of skill vectors on one dataset."""

import sys

from knowtrace import plans
from knowtrace.analyses.kqn import run_kqn_analysis
from knowtrace.analyses.kqn_cache import find_cached_analysis
from knowtrace.analyses.kqn_result import STAGE
from knowtrace.config.params import read_params
from knowtrace.config.runtime import RuntimeOptions
from knowtrace.core import layout
from knowtrace.core.allocator import retain_freed_memory
from knowtrace.core.errors import exit_on_error
from knowtrace.core.files import write_json


def main(name: str) -> None:
    rows = plans.plan_kqn_analysis(read_params(), name).rows
    result = find_cached_analysis(rows) or run_kqn_analysis(rows, RuntimeOptions.from_environment())
    write_json(layout.get_result_path(STAGE, name), result.to_json())


if __name__ == "__main__":
    retain_freed_memory()
    with exit_on_error():
        main(*sys.argv[1:])
