"""The five test files of each dataset in the AKT repository, which ATKT used too, and a file of skill names."""

from pathlib import Path

import polars as pl

from knowtrace.core.errors import KnowtraceError
from knowtrace.core.files import read_json
from knowtrace.data.readers.delimited import ID, SCORE
from knowtrace.data.readers.raw import RawLog, ReadRequest
from knowtrace.data.readers.sequence_files import read_pairs, read_sequence_files


def _read_folds(request: ReadRequest, id_columns: list[str], skill_names: dict[str, str]) -> RawLog:
    rows = read_sequence_files(request.paths[:-1], dict.fromkeys(id_columns, ID) | {"correct": SCORE})
    return RawLog(rows.with_columns(skills=pl.concat_list("skill")), skill_names)


def _read_skill_names(path: Path) -> dict[str, str]:
    ids_by_name = read_json(path)
    if not isinstance(ids_by_name, dict):
        raise KnowtraceError(f"{path} is the wrong file: it does not map skill names to ids")
    return {str(skill): name.strip() for name, skill in ids_by_name.items()}


def read_skills(request: ReadRequest) -> RawLog:
    """For files without question ids."""
    return _read_folds(request, ["skill"], _read_skill_names(request.paths[-1]))


def read_questions(request: ReadRequest) -> RawLog:
    """For files with question ids, where every row is an answer."""
    return _read_folds(request, ["question", "skill"], _read_skill_names(request.paths[-1]))


def read_items(request: ReadRequest) -> RawLog:
    """Each item is both the question and the skill, as in the papers."""
    log = _read_folds(request, ["skill"], dict(read_pairs(request.paths[-1], "\t")))
    log.rows = log.rows.with_columns(question="skill")
    return log


def read_merging_skills(request: ReadRequest) -> RawLog:
    """One answer to a question of m skills is m rows here, and the first would leak the label of the others."""
    log = read_questions(request)

    def equals_previous(column: str) -> pl.Expr:
        return pl.col(column).eq_missing(pl.col(column).shift())

    is_further_skill = equals_previous("student") & equals_previous("question") & ~equals_previous("skill")
    answers = log.rows.group_by((~is_further_skill).cum_sum().alias("answer"), maintain_order=True).agg(
        pl.col("student", "question", "correct", "part").first(), skills="skill"
    )
    log.replace_rows(answers, "same_answer_under_another_skill")
    return log
