"""DKT+'s penalty on predictions that change from one step to the next."""

from knowtrace.kernels.bridge import dispatch
from knowtrace.kernels.waviness import reference

compute_waviness = dispatch(reference.compute_waviness)
