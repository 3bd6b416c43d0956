"""The definition of ReKT's recurrence."""

import torch
import torch.nn.functional as F
from torch import Tensor


def run_rekt_scan(
    forget_inputs: Tensor,
    update_inputs: Tensor,
    sources: Tensor,
    initial: Tensor,
    forget_weight: Tensor,
    update_weight: Tensor,
    rate: float,
) -> Tensor:
    """r_t = h ⊙ σ(W_f·dropout(h) + forget_inputs_t), as [B, T, d]. `rate` is the dropout rate.

    h is the state that step sources[b, t] < t wrote, or `initial` [d] where that is −1. Step t writes the state
    r_t + tanh(W_u·dropout(r_t) + update_inputs_t). The inputs are [B, T, d], and the weights are [d, d].
    """
    rows, reads = torch.arange(len(sources), device=sources.device), []
    states = initial.repeat(len(sources), sources.shape[1] + 1, 1)  # index −1 is never overwritten
    inputs = zip(forget_inputs.unbind(1), update_inputs.unbind(1), strict=True)
    # In float32: the state is unbounded, and bfloat16's rounding errors would grow from step to step.
    with torch.autocast("cuda" if states.is_cuda else "cpu", enabled=False):
        for t, (forget_input, update_input) in enumerate(inputs):
            h = states[rows, sources[:, t]]
            r = h * (F.linear(F.dropout(h, rate), forget_weight) + forget_input).sigmoid()
            states[:, t] = r + (F.linear(F.dropout(r, rate), update_weight) + update_input).tanh()
            reads.append(r)
    return torch.stack(reads, 1)
