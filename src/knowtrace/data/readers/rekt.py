"""The ReKT authors' test split of ASSIST12: a fifth of the students, without question ids."""

import polars as pl

from knowtrace.data.readers.delimited import ID, SCORE
from knowtrace.data.readers.raw import RawLog, ReadRequest
from knowtrace.data.readers.sequence_files import read_sequence_files


def read_answers(request: ReadRequest) -> RawLog:
    rows = read_sequence_files(request.paths, {"skill": ID, "correct": SCORE})
    return RawLog(rows.select("student", "correct", skills=pl.concat_list("skill")))
