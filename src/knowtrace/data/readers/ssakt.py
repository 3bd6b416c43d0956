"""The SSAKT authors' sample of 10,000 EdNet students, in six disjoint files."""

from knowtrace.data.readers.delimited import ID, SCORE
from knowtrace.data.readers.raw import RawLog, ReadRequest
from knowtrace.data.readers.sequence_files import map_values, read_pairs, read_sequence_files


def read_answers(request: ReadRequest) -> RawLog:
    *log_paths, tag_map_path, question_map_path = request.paths
    rows = read_sequence_files(log_paths, {"question": ID, "combination": ID, "correct": SCORE})
    tags = {combination: joined_tags.split(";") for combination, joined_tags in read_pairs(tag_map_path, "\t")}
    question_names = {question: name for name, question in read_pairs(question_map_path, "\t")}
    return RawLog(
        rows.select(
            "student",
            "correct",
            question=map_values(rows, "question", question_names, question_map_path),
            skills=map_values(rows, "combination", tags, tag_map_path),
        )
    )
