"""Causal attention on a GPU: torch's SDPA without decay, and a Triton kernel with it.

The kernel holds a block of queries' scores against all keys in registers, so no T × T tensor is stored. Its backward
pass computes the weights again, with one program per sequence and head, and so needs no atomic additions.
"""

from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from knowtrace.kernels.attention import reference
from knowtrace.kernels.launch import launch, needs_gradient

BLOCK_QUERIES, FORWARD_WARPS, BACKWARD_WARPS = 16, 4, 8
MAX_KEYS, MAX_HEAD_SIZE = 256, 64
# Limits on the elements of one head's keys, so that both passes fit in the shared memory of every card.
MAX_KEY_ELEMENTS, MAX_FLOAT32_TRAINING_KEY_ELEMENTS = 8192, 2048
MASKED, MIN_DECAY = tl.constexpr(reference.MASKED), tl.constexpr(reference.MIN_DECAY)


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    strict: bool,
    dropout: float,
    rates: Tensor | None = None,
    distance_penalties: Tensor | None = None,
) -> Tensor:
    if distance_penalties is not None:
        return reference.attend(q, k, v, strict, dropout, rates, distance_penalties)
    if rates is None and q.shape[1] > strict:
        return _attend_without_decay(q, k, v, int(strict), dropout)
    if rates is None or not _supports_shape(q, needs_gradient(q, k, v, rates)):
        return reference.attend(q, k, v, strict, dropout, rates)
    tensors = (x.contiguous() for x in (q, k, v, rates.float()))
    return _DecayedAttention.apply(*tensors, int(strict), float(dropout))


def _attend_without_decay(q: Tensor, k: Tensor, v: Tensor, gap: int, dropout: float) -> Tensor:
    """Without the first `gap` queries and the last `gap` keys, the mask is SDPA's own causal one."""
    length = q.shape[1] - gap
    q, k, v = (x.transpose(1, 2) for x in (q[:, gap:], k[:, :length], v[:, :length]))
    output = F.scaled_dot_product_attention(q, k, v, dropout_p=dropout, is_causal=True).transpose(1, 2)
    return F.pad(output, (0, 0, 0, 0, gap, 0))


def _supports_shape(q: Tensor, with_gradient: bool) -> bool:
    block_keys, block_size = _get_block_shape(q)
    limit = MAX_FLOAT32_TRAINING_KEY_ELEMENTS if with_gradient and q.dtype == torch.float32 else MAX_KEY_ELEMENTS
    return block_keys <= MAX_KEYS and block_size <= MAX_HEAD_SIZE and block_keys * block_size <= limit


def _get_block_shape(q: Tensor) -> tuple[int, int]:
    """The padded number of keys and head size. Each is a power of two, and each pair is compiled separately."""
    return max(64, triton.next_power_of_2(q.shape[1])), max(16, triton.next_power_of_2(q.shape[3]))


class _DecayedAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, rates: Tensor, gap: int, dropout: float) -> Tensor:
        rows, steps, heads, size = q.shape
        # The seed is a device tensor, so that each replay of a CUDA graph draws a new mask.
        seed = torch.randint(2**31, (), device=q.device) if dropout else q.new_zeros((), dtype=torch.int64)
        output = torch.empty_like(q)
        ctx.scalars = steps, heads, gap, dropout, size, BLOCK_QUERIES, *_get_block_shape(q)
        grid = rows * heads, triton.cdiv(steps, BLOCK_QUERIES)
        launch(_forward, grid, q, k, v, rates, seed, output, *ctx.scalars, num_warps=FORWARD_WARPS)
        ctx.save_for_backward(q, k, v, rates, seed)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        gradients = [torch.empty_like(x) for x in inputs[:4]]
        tensors, grid = (*inputs, d_output.contiguous(), *gradients), (len(d_output) * d_output.shape[2],)
        launch(_backward, grid, *tensors, *ctx.scalars, num_warps=BACKWARD_WARPS, num_stages=1)
        return *gradients, None, None


@triton.jit
def _multiply(a, b):
    return tl.dot(a.to(b.dtype), b, input_precision="tf32x3")


@triton.jit
def _index_head(steps, step_count, head_count, SIZE: tl.constexpr, BLOCK_SIZE: tl.constexpr):
    """Offsets and mask [steps, BLOCK_SIZE] of this program's head, in a tensor [B, T, heads, SIZE]."""
    row, head = tl.program_id(0).to(tl.int64) // head_count, tl.program_id(0) % head_count
    features = tl.arange(0, BLOCK_SIZE)[None, :]
    offsets = ((row * step_count + steps[:, None]) * head_count + head) * SIZE + features
    return offsets, (steps[:, None] < step_count) & (features < SIZE)


@triton.jit
def _compute_weights(q, k, rates, queries, keys, gap, SIZE: tl.constexpr):
    """The attention weights, the decay factors, and the slopes of the decayed scores in the rates."""
    lag = queries[:, None] - keys[None, :]
    scores = _multiply(q, tl.trans(k)) * SIZE**-0.5
    masked = tl.where(lag >= gap, scores, MASKED)
    gamma = tl.where(lag >= gap, tl.exp(masked - tl.max(masked, 1)[:, None]), 0.0)
    later = (tl.cumsum(gamma, 1, reverse=True) - gamma) * (1 / tl.maximum(tl.sum(gamma, 1), 1e-20))[:, None]
    distance = tl.sqrt(tl.maximum(later * lag, 0.0))
    decay = tl.maximum(tl.exp(-rates[:, None] * distance), MIN_DECAY)
    masked = tl.where(lag >= gap, scores * decay, MASKED)
    weights = tl.where(lag >= gap, tl.exp(masked - tl.max(masked, 1)[:, None]), 0.0)
    slopes = tl.where(decay > MIN_DECAY, -scores * decay * distance, 0.0)
    return weights * (1 / tl.maximum(tl.sum(weights, 1), 1e-20))[:, None], decay, slopes


@triton.jit
def _draw_dropout_scale(seed_pointer, dropout, queries, keys):
    """0 for a dropped weight, and 1 / (1 − dropout) for the others. The hash is MurmurHash3's finaliser."""
    counter = (tl.program_id(0) * keys.shape[0] + queries[:, None]) * keys.shape[0] + keys[None, :]
    bits = counter.to(tl.uint32) * 0x2545F491 ^ tl.load(seed_pointer).to(tl.uint32)
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return tl.where((bits >> 8).to(tl.float32) >= dropout * 2**24, 1 / (1 - dropout), 0.0)


@triton.jit(do_not_specialize=["step_count", "head_count", "gap"])
def _forward(
    q_pointer, k_pointer, v_pointer, rates_pointer, seed_pointer, output_pointer,
    step_count, head_count, gap, dropout,
    SIZE: tl.constexpr, BLOCK_QUERIES: tl.constexpr, BLOCK_KEYS: tl.constexpr, BLOCK_SIZE: tl.constexpr,
):  # fmt: skip
    queries, keys = tl.program_id(1) * BLOCK_QUERIES + tl.arange(0, BLOCK_QUERIES), tl.arange(0, BLOCK_KEYS)
    query_offsets, query_mask = _index_head(queries, step_count, head_count, SIZE, BLOCK_SIZE)
    key_offsets, key_mask = _index_head(keys, step_count, head_count, SIZE, BLOCK_SIZE)
    q, k = tl.load(q_pointer + query_offsets, query_mask, 0.0), tl.load(k_pointer + key_offsets, key_mask, 0.0)
    rates = tl.load(rates_pointer + tl.program_id(0) * step_count + queries, queries < step_count, 0.0)
    weights, _, _ = _compute_weights(q, k, rates, queries, keys, gap, SIZE)
    weights *= _draw_dropout_scale(seed_pointer, dropout, queries, keys)
    output = _multiply(weights, tl.load(v_pointer + key_offsets, key_mask, 0.0))
    tl.store(output_pointer + query_offsets, output, query_mask)


@triton.jit(do_not_specialize=["step_count", "head_count", "gap"])
def _backward(
    q_pointer, k_pointer, v_pointer, rates_pointer, seed_pointer,
    d_output_pointer, d_q_pointer, d_k_pointer, d_v_pointer, d_rates_pointer,
    step_count, head_count, gap, dropout,
    SIZE: tl.constexpr, BLOCK_QUERIES: tl.constexpr, BLOCK_KEYS: tl.constexpr, BLOCK_SIZE: tl.constexpr,
):  # fmt: skip
    keys = tl.arange(0, BLOCK_KEYS)
    key_offsets, key_mask = _index_head(keys, step_count, head_count, SIZE, BLOCK_SIZE)
    k, v = tl.load(k_pointer + key_offsets, key_mask, 0.0), tl.load(v_pointer + key_offsets, key_mask, 0.0)
    d_k, d_v = tl.zeros(k.shape, tl.float32), tl.zeros(k.shape, tl.float32)
    for first_query in range(0, step_count, BLOCK_QUERIES):
        queries = first_query + tl.arange(0, BLOCK_QUERIES)
        query_offsets, query_mask = _index_head(queries, step_count, head_count, SIZE, BLOCK_SIZE)
        q = tl.load(q_pointer + query_offsets, query_mask, 0.0)
        d_output = tl.load(d_output_pointer + query_offsets, query_mask, 0.0)
        rate_offsets = tl.program_id(0) * step_count + queries
        rates = tl.load(rates_pointer + rate_offsets, queries < step_count, 0.0)
        weights, decay, slopes = _compute_weights(q, k, rates, queries, keys, gap, SIZE)
        dropped = weights * _draw_dropout_scale(seed_pointer, dropout, queries, keys)
        d_v += _multiply(tl.trans(dropped), d_output)
        d_logits = dropped * _multiply(d_output, tl.trans(v))
        d_logits -= weights * tl.sum(d_logits, 1)[:, None]
        tl.store(d_rates_pointer + rate_offsets, tl.sum(d_logits * slopes, 1), queries < step_count)
        d_scores = d_logits * decay * SIZE**-0.5
        tl.store(d_q_pointer + query_offsets, _multiply(d_scores, k), query_mask)
        d_k += _multiply(tl.trans(d_scores), q)
    tl.store(d_k_pointer + key_offsets, d_k, key_mask)
    tl.store(d_v_pointer + key_offsets, d_v, key_mask)
