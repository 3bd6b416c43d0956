"""The LSTM."""

from knowtrace.kernels.bridge import dispatch
from knowtrace.kernels.lstm import reference

run_lstm = dispatch(reference.run_lstm)
