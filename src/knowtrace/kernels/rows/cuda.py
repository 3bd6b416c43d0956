"""Rows of tables on a GPU.

A look-up's gradient is a product with the one-hot ids, computed in one launch and in a fixed order of sums. torch's
deterministic form sorts the ids, or merges repeated ones one at a time.
"""

from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from knowtrace.kernels.launch import launch
from knowtrace.kernels.rows import reference

BLOCK_ROWS, BLOCK_IDS, BLOCK_COLUMNS = 64, 128, 32
MAX_COMPARISONS = 2**28  # of an id with a row's index; beyond it, sorting is faster


def lookup(table: Tensor, ids: Tensor) -> Tensor:
    if not 0 < len(table) * ids.numel() <= MAX_COMPARISONS:
        return reference.lookup(table, ids)
    return _Lookup.apply(table, ids.contiguous())


find_unique_ids = reference.find_unique_ids
average_rows = partial(reference.average_rows, lookup=lookup)
compute_row_products = partial(reference.compute_row_products, lookup=lookup)


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, ids: Tensor) -> Tensor:
        ctx.ids, ctx.table_shape = ids, table.shape
        return reference.lookup(table, ids)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_rows: Tensor) -> tuple[Tensor, None]:
        d_table, (rows, size) = d_rows.new_empty(ctx.table_shape), ctx.table_shape
        grid = triton.cdiv(rows, BLOCK_ROWS), triton.cdiv(size, BLOCK_COLUMNS)
        sizes = ctx.ids.numel(), rows, size, BLOCK_ROWS, BLOCK_IDS, BLOCK_COLUMNS
        launch(_scatter_add_rows, grid, d_rows.contiguous(), ctx.ids, d_table, *sizes)
        return d_table, None


@triton.jit(do_not_specialize=["id_count", "row_count"])
def _scatter_add_rows(
    d_rows_pointer, ids_pointer, d_table_pointer, id_count, row_count, size,
    BLOCK_ROWS: tl.constexpr, BLOCK_IDS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
):  # fmt: skip
    rows = (tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS))[:, None]
    columns = (tl.program_id(1) * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS))[None, :]
    sums = tl.zeros((BLOCK_ROWS, BLOCK_COLUMNS), tl.float32)
    for first_index in range(0, id_count, BLOCK_IDS):
        indices = first_index + tl.arange(0, BLOCK_IDS)
        ids = tl.load(ids_pointer + indices, indices < id_count, -1).to(tl.int32)
        offsets, mask = indices[:, None].to(tl.int64) * size + columns, (indices[:, None] < id_count) & (columns < size)
        d_rows = tl.load(d_rows_pointer + offsets, mask, 0.0)
        sums = tl.dot((rows == ids[None, :]).to(d_rows.dtype), d_rows, sums, input_precision="tf32x3")
    tl.store(d_table_pointer + rows.to(tl.int64) * size + columns, sums, (rows < row_count) & (columns < size))
