"""Matrix products with a bias."""

from knowtrace.kernels.bridge import dispatch
from knowtrace.kernels.linear import reference

linear = dispatch(reference.linear)
