"""The limits on a log, far above real use. Past them, a clear error is better than running out of memory."""

from knowtrace.core.errors import KnowtraceError

LIMITS = {
    "bytes": 4_000_000_000,
    "rows": 50_000_000,
    "columns": 20_000,
    "cells in the used range of a sheet": 50_000_000,
    "answers of one student": 200_000,
    "characters in one id": 2_000,
    "skills in one answer": 50,
    "questions": 2_000_000,
    "distinct sets of skills": 200_000,
}


def require_within(quantity: str, count: int, origin: object, advice: str = "") -> None:
    if count > LIMITS[quantity]:
        raise KnowtraceError(f"{origin} has {count:,} {quantity}; the limit is {LIMITS[quantity]:,}{advice}")
