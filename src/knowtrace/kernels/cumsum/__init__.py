"""ATKT's weighted sum over earlier steps."""

from knowtrace.kernels.bridge import dispatch
from knowtrace.kernels.cumsum import reference

compute_exclusive_cumsum = dispatch(reference.compute_exclusive_cumsum)
