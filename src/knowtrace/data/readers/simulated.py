"""Simulated students, which need no files."""

from knowtrace.data.readers.raw import RawLog, ReadRequest
from knowtrace.data.simulator import simulate_students


def read_answers(request: ReadRequest) -> RawLog:
    log = simulate_students(request.params.simulation)
    return RawLog(log.answers, skill_clusters=log.skill_clusters)
