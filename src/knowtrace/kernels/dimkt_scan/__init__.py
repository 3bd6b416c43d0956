"""DIMKT's recurrence."""

from knowtrace.kernels.bridge import dispatch
from knowtrace.kernels.dimkt_scan import reference

run_dimkt_scan = dispatch(reference.run_dimkt_scan)
