"""Dropout, alone and fused with the operations beside it."""

from knowtrace.kernels.bridge import dispatch
from knowtrace.kernels.dropout import reference

dropout = dispatch(reference.dropout)
add_and_norm = dispatch(reference.add_and_norm)
