"""The errors that are reported to users without a traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class KnowtraceError(Exception):
    """An error in the user's files, params or model. The message names the cause."""


class DivergedError(KnowtraceError):
    """A training whose loss or predictions became too large or not finite."""


@contextmanager
def exit_on_error(status: int = 1) -> Iterator[None]:
    try:
        yield
    except (KnowtraceError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(status) from None
