"""The result file of a KQN analysis. It holds everything that the report's tables and figures need."""

from knowtrace.config.params import Params
from knowtrace.core import layout
from knowtrace.experiments.records import StoredModel
from knowtrace.experiments.results import Result, read_result

STAGE = "analyse_kqn"


class DistanceComparison(StoredModel):
    """One variant's distances between skill vectors, against the first variant's. None stands for undefined."""

    eta: float  # the mean Euclidean distance
    eta_cosine: float  # the mean cosine distance
    xi: float  # the mean absolute change of the Euclidean distance
    mantel_rho: float | None
    mantel_p: float | None


class StudentTrace(StoredModel):
    """One simulated student's first answers."""

    skills: list[str]
    asked: list[int]  # [steps]: an index into `skills`, or −1 for any other skill
    correct: list[int]  # [steps]
    probabilities: list[list[float]]  # [skills, steps], after each answer


class KQNResult(Result):
    analysis_version: int = 1
    skills_hash: str | None = None  # of the skills' names and clusters; None in format 1
    skills: list[str]  # the skills that occur alone in a training answer
    tree: list[list[float]]  # scipy's linkage matrix over `skills`
    sensitivity: dict[str, DistanceComparison]  # by variant
    # Simulated datasets only:
    cluster_scores: dict[str, dict[str, float]] = {}  # the adjusted Rand index, by distance and linkage
    student: StudentTrace | None = None


def read_analyses(params: Params) -> dict[str, KQNResult]:
    """The result of each entry of `params.kqn_analyses`, by name."""
    return {name: read_result(layout.get_result_path(STAGE, name), KQNResult)[0] for name in params.kqn_analyses}
