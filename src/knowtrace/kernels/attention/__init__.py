"""Causal multi-head attention, with or without AKT's decay."""

from knowtrace.kernels.attention import reference
from knowtrace.kernels.bridge import dispatch

attend = dispatch(reference.attend)
