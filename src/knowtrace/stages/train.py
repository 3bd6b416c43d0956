"""Stage `train DATASET MODEL`: one cell of the main table."""

import sys

from knowtrace import plans
from knowtrace.core.errors import exit_on_error
from knowtrace.core.params import read_params
from knowtrace.experiments.results import write_result


def main(dataset: str, name: str) -> None:
    plan = plans.train(read_params(), dataset, name)
    write_result(plan.result, plan.rows(), uses_questions=plan.model.uses_questions)


if __name__ == "__main__":
    with exit_on_error():
        main(*sys.argv[1:])
