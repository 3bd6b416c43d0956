"""Stage `plan`: validate params.yaml, write each training stage's plan, and import the tracked records."""

from knowtrace.config.params import read_params
from knowtrace.core.errors import exit_on_error
from knowtrace.experiments.plan_files import write_plan_files
from knowtrace.plans import make_all_plans
from knowtrace.study.result_import import import_results


def main() -> None:
    write_plan_files({(plan.stage, plan.name): plan.description for plan in make_all_plans(read_params()).values()})
    import_results()


if __name__ == "__main__":
    with exit_on_error():
        main()
