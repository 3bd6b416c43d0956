"""DKVMN's scan over its value memory."""

from knowtrace.kernels.bridge import dispatch
from knowtrace.kernels.memory import reference

read_then_write = dispatch(reference.read_then_write)
