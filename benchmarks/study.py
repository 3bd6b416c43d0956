"""A rerun of the study's trainings, such as one on a GPU, beside the committed results.

Reads records.json in the working directory, as written by a bundle that was packed with --all.
"""

from pathlib import Path

import numpy as np

from benchmarks.common import Selection
from knowtrace.core import layout
from knowtrace.core.files import read_json, write_csv
from knowtrace.experiments.cache_key import compute_key
from knowtrace.experiments.results import ResultRow
from knowtrace.study.exchange import read_records


def run(selection: Selection) -> None:
    records_path, rows = Path("records.json"), []
    reruns = {compute_key(record.training.to_json()): record for record in read_records(records_path)}
    for path in sorted(layout.RESULTS.glob("*/*.json")):
        for row in map(ResultRow.model_validate, read_json(path)["rows"]):
            keys = [compute_key(record.training.to_json()) for record in row.records]
            if keys and all(key in reruns for key in keys):
                rerun_records = [reruns[key] for key in keys]
                committed_auc, auc = (
                    np.mean([record.get_scores(row.split).auc for record in records])
                    for records in (row.records, rerun_records)
                )
                variant = "/".join(filter(None, [row.table, row.variant]))
                cell = {"stage": f"{path.parent.name}@{path.stem}", "variant": variant, "split": row.split}
                aucs = {"committed_auc": committed_auc, "auc": auc, "difference": auc - committed_auc}
                provenance = {"folds": len({record.fold for record in row.records}), "device": rerun_records[0].device}
                rows.append(cell | provenance | {name: f"{value:.5f}" for name, value in aucs.items()})
    write_csv(layout.REPORTS / "benchmarks/study.csv", list(rows[0]), rows)
    print(f"{len(reruns)} trainings in {read_json(records_path)['wall_seconds']} s")
