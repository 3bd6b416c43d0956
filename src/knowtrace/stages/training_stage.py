"""What the stages `train`, `ablate` and `audit` share."""

from knowtrace.core import layout
from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import write_json
from knowtrace.experiments.plan_files import collect_result, read_current_plan
from knowtrace.experiments.results import Result


def run_training_stage(stage: str, *arguments: str) -> None:
    """Run the pending trainings of `stage` for its command-line `arguments`, and write its result file."""
    name = "-".join(arguments)
    plan = read_current_plan(stage, name)
    result = (plan and collect_result(plan)) or _run_pending_trainings(stage, arguments)
    write_json(layout.get_result_path(stage, name), result.to_json())


def _run_pending_trainings(stage: str, arguments: tuple[str, ...]) -> Result:
    # These imports take several seconds, mostly for torch, and most stages have nothing to train.
    from knowtrace import plans
    from knowtrace.config.params import read_params
    from knowtrace.config.runtime import RuntimeOptions
    from knowtrace.experiments.multi_step_scores import add_multi_step_scores
    from knowtrace.experiments.workers import run_trainings

    plan, runtime = plans.PLANNERS[stage](read_params(), *arguments), RuntimeOptions.from_environment()
    run_trainings(plan.find_pending_trainings(), runtime)
    for training in plan.list_trainings():
        add_multi_step_scores(training, plan.multi_step, runtime)
    if result := collect_result(plan.description):
        return result
    raise KnowtraceError(f"a record of {stage}@{plan.name} was deleted from {layout.TRAININGS} during the stage")
