"""Rows of tables on a CPU. torch's own gradient of a look-up makes one call per answer."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from knowtrace.kernels.bridge import jit_kernel
from knowtrace.kernels.matmul import Array
from knowtrace.kernels.simd import WIDTH, add_to, full, load, reduce_sum, store

ROW_MULTIPLE = 64  # oneDNN prepares a kernel for each new shape, so counts of rows are rounded up to this


def find_unique_ids(ids: Tensor) -> tuple[Tensor, Tensor]:
    unique_ids, indices = ids.unique(return_inverse=True)
    return F.pad(unique_ids, (0, -len(unique_ids) % ROW_MULTIPLE)), indices


def lookup(table: Tensor, ids: Tensor) -> Tensor:
    return average_rows(table, ids[..., None])


def average_rows(table: Tensor, ids: Tensor) -> Tensor:
    return _AverageRows.apply(table.contiguous(), _flatten_ids(ids)).view(*ids.shape[:-1], table.shape[1])


def compute_row_products(left: Tensor, left_ids: Tensor, right: Tensor, right_ids: Tensor) -> Tensor:
    products = _Products.apply(left.contiguous(), _flatten_ids(left_ids), right.contiguous(), _flatten_ids(right_ids))
    return products.view(*left_ids.shape, right_ids.shape[-1])


def validate_ids(ids: Tensor, rows: int) -> Tensor:
    """The ids as a kernel takes them, since it checks no bounds itself."""
    _require_rows(contiguous_ids := ids.long().contiguous(), rows)
    return contiguous_ids


def scatter_add_rows(d_means: Tensor, ids: Tensor, rows: int) -> Tensor:
    """The gradient of a table from that of `average_rows`."""
    d_table = torch.zeros(rows, d_means.shape[1])
    _scatter(d_means.contiguous(), _flatten_ids(ids), d_table)
    return d_table


def _flatten_ids(ids: Tensor) -> Tensor:
    return ids.reshape(-1, ids.shape[-1]).long().contiguous()


class _AverageRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, ids: Tensor) -> Tensor:
        _require_rows(ids, len(table))
        means = table.new_empty(len(ids), table.shape[1])
        _gather(table, ids, means)
        ctx.ids, ctx.rows = ids, len(table)
        return means

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_means: Tensor) -> tuple[Tensor, None]:
        return scatter_add_rows(d_means, ctx.ids, ctx.rows), None


class _Products(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, left_ids: Tensor, right: Tensor, right_ids: Tensor) -> Tensor:
        if left.shape[1] != right.shape[1] or len(left_ids) != len(right_ids):
            raise ValueError("`left` and `right` differ in row size, or `left_ids` and `right_ids` in length")
        _require_rows(left_ids, len(left))
        _require_rows(right_ids, len(right))
        products = torch.empty(*left_ids.shape, right_ids.shape[1])
        _multiply(left, left_ids, right, right_ids, products)
        ctx.save_for_backward(left, left_ids, right, right_ids)
        return products

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_products: Tensor) -> tuple[Tensor, None, Tensor, None]:
        left, left_ids, right, right_ids = ctx.saved_tensors
        d_left, d_right = torch.zeros(left.shape), torch.zeros(right.shape)
        _scatter_product_gradients(d_products.contiguous(), left_ids, right, right_ids, d_left)
        _scatter_product_gradients(d_products.mT.contiguous(), right_ids, left, left_ids, d_right)
        return d_left, None, d_right, None


@jit_kernel
def _require_rows(ids: Array, rows: int) -> None:
    if ids.size and not 0 <= ids.min() <= ids.max() < rows:
        raise IndexError("an id is outside its table")


@jit_kernel
def _gather(table: Array, ids: Array, means: Array) -> None:
    scale = full(1 / ids.shape[1])
    for n in range(len(ids)):
        for j in range(0, table.shape[1], WIDTH):
            sums = load(table, (ids[n, 0], j))
            for k in range(1, ids.shape[1]):
                sums += load(table, (ids[n, k], j))
            store(means, (n, j), sums * scale)


@jit_kernel
def _scatter(d_means: Array, ids: Array, d_table: Array) -> None:
    scale = full(1 / ids.shape[1])
    for n in range(len(ids)):
        for k in range(ids.shape[1]):
            row = ids[n, k]
            for j in range(0, d_table.shape[1], WIDTH):
                add_to(d_table, (row, j), load(d_means, (n, j)) * scale)


@jit_kernel
def _multiply(left: Array, left_ids: Array, right: Array, right_ids: Array, products: Array) -> None:
    for n in range(len(products)):
        for f in range(products.shape[1]):
            for c in range(products.shape[2]):
                sums = full(0)
                for j in range(0, left.shape[1], WIDTH):
                    sums += load(left, (left_ids[n, f], j)) * load(right, (right_ids[n, c], j))
                products[n, f, c] = reduce_sum(sums)


@jit_kernel
def _scatter_product_gradients(d_products: Array, ids: Array, other: Array, other_ids: Array, d_table: Array) -> None:
    for n in range(len(d_products)):
        for f in range(d_products.shape[1]):
            for j in range(0, other.shape[1], WIDTH):
                sums = full(0)
                for c in range(d_products.shape[2]):
                    sums += d_products[n, f, c] * load(other, (other_ids[n, c], j))
                add_to(d_table, (ids[n, f], j), sums)
