"""`dvc repro` after running all pending trainings in one pool, because DVC itself runs one stage at a time."""

from knowtrace.config.params import Params
from knowtrace.config.runtime import RuntimeOptions
from knowtrace.experiments.workers import run_trainings
from knowtrace.plans import Plan, make_all_plans
from knowtrace.study import dvc_process
from knowtrace.study.result_import import import_results


def prepare_plans(params: Params) -> dict[str, Plan]:
    """Build the data, on which cache keys depend, and return the plans by stage."""
    plans = make_all_plans(params)
    import_results()  # DVC skips `plan` if only the cache was deleted
    dvc_process.run_repro("--glob", "plan*", "folds@*", "graph@*")
    return plans


def run_pipeline(params: Params, runtime: RuntimeOptions) -> None:
    plans = prepare_plans(params)
    stale_plans = [plans[stage] for stage in dvc_process.find_stale_stages() if stage in plans]
    run_trainings([training for plan in stale_plans for training in plan.find_pending_trainings()], runtime)
    dvc_process.run_repro()  # each stage now finds its trainings finished
