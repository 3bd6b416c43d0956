"""Reusing a committed KQN analysis as a whole, because recomputing it needs weights that a clone lacks."""

from collections.abc import Sequence

from knowtrace.analyses.dkt_kqn import DKTOnKQN
from knowtrace.analyses.kqn_result import KQNResult
from knowtrace.analyses.kqn_rows import make_transfer_row, read_skills
from knowtrace.core.files import write_json
from knowtrace.experiments.cache_key import compute_key
from knowtrace.experiments.format1 import downgrade_identity
from knowtrace.experiments.planned_rows import PlannedRow
from knowtrace.experiments.record_cache import get_import_path, read_cache_file, update_format1_identity
from knowtrace.experiments.results import make_result_row

ANALYSIS_VERSION = 1  # raise it with any change to what kqn.py or skill_geometry.py computes


def get_analysis_versions() -> dict[str, int]:
    return {"analysis_version": ANALYSIS_VERSION, "transfer_model_version": DKTOnKQN.version}


def compute_skills_hash(dataset: str) -> str:
    """An analysis depends on the skills' names and clusters, which the data hash does not cover."""
    return compute_key(read_skills(dataset))


def import_analysis(result: KQNResult) -> None:
    path = get_import_path([record.training.to_json() for row in result.rows for record in row.records])
    if read_cache_file(path, KQNResult) != result:
        write_json(path, result.to_json())


def find_cached_analysis(rows: Sequence[PlannedRow]) -> KQNResult | None:
    """The imported result for `rows`, which come from `make_kqn_rows`, or None if there is no current one."""
    rows = [*rows, make_transfer_row(rows)]
    identities = [row.trainings[0].identity for row in rows]
    cached = read_cache_file(get_import_path(identities), KQNResult)
    cached = cached or read_cache_file(get_import_path(list(map(downgrade_identity, identities))), KQNResult)
    skills_hash = compute_skills_hash(rows[0].trainings[0].dataset)
    if cached is None or cached.analysis_version != ANALYSIS_VERSION or cached.skills_hash not in (None, skills_hash):
        return None
    result_rows = [
        make_result_row(row.spec, [update_format1_identity(cached_row.records[0], identity)])
        for row, cached_row, identity in zip(rows, cached.rows, identities, strict=True)
    ]
    return cached.model_copy(update={"rows": result_rows, "skills_hash": skills_hash})
