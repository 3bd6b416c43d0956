"""ReKT's recurrence, which keeps one state per key."""

from knowtrace.kernels.bridge import dispatch
from knowtrace.kernels.rekt_scan import reference

run_rekt_scan = dispatch(reference.run_rekt_scan)
