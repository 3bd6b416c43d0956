"""Stage `audit NAME`: from a paper's own procedure to the protocol, one repair at a time."""

import sys

from knowtrace.analyses.departures import procedure_for
from knowtrace.core import layout
from knowtrace.core.errors import exit_on_error
from knowtrace.experiments.results import Row, why_not_applicable, write_result
from knowtrace.experiments.training import Training
from knowtrace.models import load_model
from knowtrace.preflight import checked_params


def main(name: str) -> None:
    params = checked_params()
    audit = params.audits[name]
    rows = []
    for step in audit.steps:
        model = load_model(audit.replica if step.replica else audit.model)
        settings = model.Settings(**params.settings(audit.model, audit.dataset) | step.settings)
        training = Training(audit.dataset, audit.fold, model, settings, procedure_for(step.procedure))
        note = why_not_applicable(model, audit.dataset) or ("" if step.run else "not run")
        rows.append(Row(f"{name}/{step.label}", [] if note else [training], note=note))
    write_result(layout.result("audit", name), rows, reusing=layout.result("train", audit.dataset, audit.model))


if __name__ == "__main__":
    with exit_on_error():
        main(*sys.argv[1:])
