"""Leak-free, reproducible knowledge tracing. Each public name is imported on first use, so that start-up is fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from knowtrace.api import Tracer, fit, load
    from knowtrace.core.errors import KnowtraceError
    from knowtrace.inference.figures import draw_mastery
    from knowtrace.inference.student import Student
    from knowtrace.study.extraction import extract

__all__ = ["KnowtraceError", "Student", "Tracer", "draw_mastery", "extract", "fit", "load"]

# The other names are in `api`.
_OTHER_MODULES = {"KnowtraceError": "core.errors", "draw_mastery": "inference.figures", "extract": "study.extraction"}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("knowtrace")
    if name not in __all__:
        raise AttributeError(f"module 'knowtrace' has no attribute {name!r}")
    return getattr(import_module(f"knowtrace.{_OTHER_MODULES.get(name, 'api')}"), name)
