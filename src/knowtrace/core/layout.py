"""The package's and a study's paths. A study's are relative to its directory, where every stage runs."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
PIPELINE = PACKAGE / "pipeline"

RESULT_FORMAT = 2
READABLE_RESULT_FORMATS = (1, 2)

PARAMS = Path("params.yaml")
BASELINE = Path("baseline.json")
RAW = Path("data/raw")
CLEAN = Path("data/clean")
FOLDS = Path("data/folds")
GRAPH = Path("data/graph")
RESULTS = Path("runs/results")
TRAININGS = Path("runs/trainings")
IMPORTED = TRAININGS / "_imported"  # no dataset name starts with an underscore
REPORTS = Path("reports")
METRICS = REPORTS / "metrics.json"
REPORT = REPORTS / "results.md"


def get_statistics_path(dataset: str) -> Path:
    return REPORTS / "datasets" / f"{dataset}.json"


def get_result_path(stage: str, *names: str) -> Path:
    return RESULTS / stage / f"{'-'.join(names)}.json"
