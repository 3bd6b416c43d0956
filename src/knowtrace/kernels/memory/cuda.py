"""DKVMN's scan on a GPU. The memory's columns do not mix, so each warp keeps a few of them in registers.

Each step's inputs are loaded one step early, which hides their latency.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from knowtrace.kernels.launch import launch, needs_gradient
from knowtrace.kernels.memory import reference

BLOCK_COLUMNS, WARPS = 16, 1
MAX_SLOTS = 128


def read_then_write(initial: Tensor, weights: Tensor, erase: Tensor, add: Tensor) -> Tensor:
    if len(initial) > MAX_SLOTS:
        return reference.read_then_write(initial, weights, erase, add)
    inputs = [x.contiguous() for x in (initial, weights.float(), erase, add)]
    return _Scan.apply(*inputs, needs_gradient(*inputs))


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, initial: Tensor, weights: Tensor, erase: Tensor, add: Tensor, saving: bool) -> Tensor:
        """`saving` keeps each step's memory for `backward`."""
        (rows, steps, slots), size = weights.shape, initial.shape[1]
        ctx.grid = rows, triton.cdiv(size, BLOCK_COLUMNS)
        ctx.sizes = steps, slots, size, triton.next_power_of_2(slots), BLOCK_COLUMNS
        reads, memories = torch.empty_like(add), add.new_empty((rows, steps, slots, size) if saving else 1)
        launch(
            _forward, ctx.grid, initial, weights, erase, add, reads, memories, int(saving), *ctx.sizes, num_warps=WARPS
        )
        ctx.save_for_backward(weights, erase, add, memories)
        return reads

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_reads: Tensor) -> tuple[Tensor | None, ...]:
        weights, erase, add, memories = ctx.saved_tensors
        rows, steps, slots, size = memories.shape
        # Each program writes its own term of a sum, since atomic additions would have no fixed order.
        d_first, d_weights = weights.new_empty(rows, slots, size), weights.new_empty(ctx.grid[1], rows, steps, slots)
        gradients = d_first, d_weights, torch.empty_like(erase), torch.empty_like(add)
        launch(_backward, ctx.grid, *ctx.saved_tensors, d_reads.contiguous(), *gradients, *ctx.sizes, num_warps=WARPS)
        return d_first.sum(0), d_weights.sum(0), *gradients[2:], None


@triton.jit
def _load_row(pointer, row, indices, in_range, SIZE: tl.constexpr):
    return tl.load(pointer + row * SIZE + indices, in_range & (indices < SIZE), 0.0)


@triton.jit(do_not_specialize=["saving", "step_count"])
def _forward(
    first_pointer, weights_pointer, erase_pointer, add_pointer, reads_pointer, memories_pointer, saving, step_count,
    SLOTS: tl.constexpr, SIZE: tl.constexpr, BLOCK_SLOTS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
):  # fmt: skip
    slots = tl.arange(0, BLOCK_SLOTS)[:, None]
    columns = (tl.program_id(1) * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS))[None, :]
    cells, mask = slots * SIZE + columns, (slots < SLOTS) & (columns < SIZE)
    memory, row = tl.load(first_pointer + cells, mask, 0.0), tl.program_id(0).to(tl.int64) * step_count
    next_w = _load_row(weights_pointer, row, slots, True, SLOTS)
    next_erase = _load_row(erase_pointer, row, columns, True, SIZE)
    next_add = _load_row(add_pointer, row, columns, True, SIZE)
    for steps_left in range(step_count - 1, -1, -1):
        w, erase, add = next_w, next_erase.to(tl.float32), next_add.to(tl.float32)
        next_w = _load_row(weights_pointer, row + 1, slots, steps_left > 0, SLOTS)
        next_erase = _load_row(erase_pointer, row + 1, columns, steps_left > 0, SIZE)
        next_add = _load_row(add_pointer, row + 1, columns, steps_left > 0, SIZE)
        if saving:
            tl.store(memories_pointer + row * SLOTS * SIZE + cells, memory, mask)
        tl.store(reads_pointer + row * SIZE + columns, tl.sum(w * memory, 0, keep_dims=True), columns < SIZE)
        memory += w * (add - memory * erase)
        row += 1


@triton.jit(do_not_specialize=["step_count"])
def _backward(
    weights_pointer, erase_pointer, add_pointer, memories_pointer,
    d_reads_pointer, d_first_pointer, d_weights_pointer, d_erase_pointer, d_add_pointer, step_count,
    SLOTS: tl.constexpr, SIZE: tl.constexpr, BLOCK_SLOTS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
):  # fmt: skip
    slots = tl.arange(0, BLOCK_SLOTS)[:, None]
    columns = (tl.program_id(1) * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS))[None, :]
    cells, mask = slots * SIZE + columns, (slots < SLOTS) & (columns < SIZE)
    d_weights_pointer += tl.program_id(1).to(tl.int64) * tl.num_programs(0) * step_count * SLOTS
    d_memory, row = tl.zeros(cells.shape, tl.float32), (tl.program_id(0).to(tl.int64) + 1) * step_count - 1
    next_w = _load_row(weights_pointer, row, slots, True, SLOTS)
    next_erase = _load_row(erase_pointer, row, columns, True, SIZE)
    next_add = _load_row(add_pointer, row, columns, True, SIZE)
    next_d_read = _load_row(d_reads_pointer, row, columns, True, SIZE)
    next_memory = tl.load(memories_pointer + row * SLOTS * SIZE + cells, mask, 0.0)
    for steps_left in range(step_count - 1, -1, -1):
        w, erase, add = next_w, next_erase.to(tl.float32), next_add.to(tl.float32)
        d_read, memory = next_d_read.to(tl.float32), next_memory.to(tl.float32)
        next_w = _load_row(weights_pointer, row - 1, slots, steps_left > 0, SLOTS)
        next_erase = _load_row(erase_pointer, row - 1, columns, steps_left > 0, SIZE)
        next_add = _load_row(add_pointer, row - 1, columns, steps_left > 0, SIZE)
        next_d_read = _load_row(d_reads_pointer, row - 1, columns, steps_left > 0, SIZE)
        next_memory = tl.load(memories_pointer + (row - 1) * SLOTS * SIZE + cells, mask & (steps_left > 0), 0.0)
        d_w = tl.sum(d_read * memory + d_memory * (add - erase * memory), 1, keep_dims=True)
        d_write = d_memory * w
        tl.store(d_weights_pointer + row * SLOTS + slots, d_w, slots < SLOTS)
        tl.store(d_erase_pointer + row * SIZE + columns, -tl.sum(d_write * memory, 0, keep_dims=True), columns < SIZE)
        tl.store(d_add_pointer + row * SIZE + columns, tl.sum(d_write, 0, keep_dims=True), columns < SIZE)
        d_memory += w * d_read - d_write * erase
        row -= 1
    tl.store(d_first_pointer + tl.program_id(0).to(tl.int64) * SLOTS * SIZE + cells, d_memory, mask)
