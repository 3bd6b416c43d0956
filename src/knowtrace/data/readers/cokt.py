"""The CoKT authors' copy of ASSIST09, which has the GIKT paper's counts."""

from collections import defaultdict

from knowtrace.data.readers.delimited import ID, SCORE
from knowtrace.data.readers.raw import RawLog, ReadRequest
from knowtrace.data.readers.sequence_files import map_values, read_pairs, read_sequence_files


def read_answers(request: ReadRequest) -> RawLog:
    edge_list_path, *log_paths = request.paths
    skills_by_question = defaultdict(list)
    for question, skill in read_pairs(edge_list_path, ","):
        skills_by_question[question].append(skill)
    # The train and test files are not GIKT's split, so they are pooled.
    rows = read_sequence_files(log_paths, {"question": ID, "correct": SCORE}).drop("part")
    return RawLog(rows.with_columns(skills=map_values(rows, "question", skills_by_question, edge_list_path)))
