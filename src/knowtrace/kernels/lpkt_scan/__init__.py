"""LPKT's recurrence over the states of all skills."""

from knowtrace.kernels.bridge import dispatch
from knowtrace.kernels.lpkt_scan import reference

run_lpkt_scan = dispatch(reference.run_lpkt_scan)
