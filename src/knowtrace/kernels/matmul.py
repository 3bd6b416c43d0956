"""Small matrix products inside kernels. BLAS would spend longer on the call and on packing than on the product."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, overload

from knowtrace.kernels.bridge import jit_function
from knowtrace.kernels.simd import FLOATS, WIDTH, WORDS, call_llvm, round_up_to_width, splat

Array = np.ndarray
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
HAS_BFLOAT16 = "+avx512bf16" in _FEATURES.split(",")
HAS_AVX512 = "+avx512f" in _FEATURES.split(",")  # 32 registers of 16 floats; others hold a quarter of that
PANEL = 4 * WIDTH


class _BFloat16(ir.Type):
    """llvmlite lacks this type."""

    def _to_string(self) -> str:
        return "bfloat"


_PAIRS = ir.VectorType(_BFloat16(), 2 * WIDTH)


def _multiply_add(builder: ir.IRBuilder, sums: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    if a.type == FLOATS:
        return call_llvm(builder, "fmuladd.v16f32", FLOATS, a, b, sums)
    pairs = builder.bitcast(a, _PAIRS), builder.bitcast(b, _PAIRS)
    return call_llvm(builder, "x86.avx512bf16.dpbf16ps.512", FLOATS, sums, *pairs)


def _define_tile_product(rows: int, vectors: int) -> Any:
    """A function for the tile of c at (i, j), whose `rows` × `vectors` sums stay in registers."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        i, j, accumulate = values[3:]
        c, a, b = (context.make_array(k)(context, builder, x) for k, x in zip(signature.args[:3], values, strict=False))

        def get_pointer(matrix: Any, row: ir.Value, column: ir.Value, value_type: ir.Type) -> ir.Value:
            row_offset, column_offset = map(builder.mul, (row, column), cgutils.unpack_tuple(builder, matrix.strides))
            first = builder.bitcast(matrix.data, ir.IntType(8).as_pointer())
            return builder.bitcast(
                builder.gep(first, [builder.add(row_offset, column_offset)]), value_type.as_pointer()
            )

        def get_vector_pointer(matrix: Any, row: ir.Value, number: int, value_type: ir.Type) -> ir.Value:
            return builder.gep(get_pointer(matrix, row, j, value_type), [i.type(number)])

        # A tile that extends past the last row repeats that row.
        last = builder.sub(builder.extract_value(c.shape, 0), i.type(1))
        row_indices = [call_llvm(builder, "smin.i64", i.type, builder.add(i, i.type(row)), last) for row in range(rows)]
        targets = {
            (row, n): get_vector_pointer(c, row_indices[row], n, FLOATS) for row in range(rows) for n in range(vectors)
        }
        sums = {key: cgutils.alloca_once_value(builder, FLOATS(None)) for key in targets}
        with builder.if_then(accumulate):
            for key, target in targets.items():
                builder.store(builder.load(target, align=4), sums[key])
        operands = FLOATS if signature.args[2].dtype == types.float32 else WORDS
        with cgutils.for_range(builder, builder.extract_value(b.shape, 0)) as k:
            right = [builder.load(get_vector_pointer(b, k.index, n, operands), align=4) for n in range(vectors)]
            for row in range(rows):
                left = splat(builder, builder.load(get_pointer(a, row_indices[row], k.index, operands.element)))
                for n in range(vectors):
                    builder.store(_multiply_add(builder, builder.load(sums[row, n]), left, right[n]), sums[row, n])
        for key, target in targets.items():
            builder.store(builder.load(sums[key]), target, align=4)
        return context.get_dummy_value()

    return intrinsic(
        lambda _, c, a, b, i, j, accumulate: (types.none(c, a, b, types.intp, types.intp, types.boolean), generate)
    )


_TALL_TILE_ROWS = 8 if HAS_AVX512 else 6
_tile_5x4, _tile_2x4, _tile_8x2, _tile_tall = (
    _define_tile_product(5, 4),
    _define_tile_product(2, 4),
    _define_tile_product(8, 2),
    _define_tile_product(_TALL_TILE_ROWS, 1),
)


@jit_function
def multiply(c: Array, a: Array, b: Array, accumulate: bool) -> None:
    """c = a @ b, or c += a @ b. Rows of b and c are contiguous and padded to `WIDTH`; a may have any strides.

    Where a and b are uint32, each element is a pair of bfloat16 that are neighbours along the summed axis.
    """
    (rows, columns), j = c.shape, 0
    while j < columns:
        if HAS_AVX512 and columns - j >= 4 * WIDTH:
            for i in range(0, rows, 5):
                if rows - i > 2:
                    _tile_5x4(c, a, b, i, j, accumulate)
                else:
                    _tile_2x4(c, a, b, i, j, accumulate)
            j += 4 * WIDTH
        elif HAS_AVX512 and columns - j >= 2 * WIDTH:
            for i in range(0, rows, 8):
                _tile_8x2(c, a, b, i, j, accumulate)
            j += 2 * WIDTH
        else:
            for i in range(0, rows, _TALL_TILE_ROWS):
                _tile_tall(c, a, b, i, j, accumulate)
            j += WIDTH


@jit_function
def allocate_aligned(rows: int, columns: int, dtype: Any) -> Array:
    """A vector that straddles two cache lines takes two loads."""
    buffer = np.zeros(rows * columns + 2 * WIDTH, dtype)
    offset = np.int64(-buffer.ctypes.data % np.uint64(64)) // buffer.itemsize
    return buffer[offset : offset + rows * columns].reshape((rows, columns))


def view_as_operand(matrix: Array) -> Array:
    """A contiguous matrix as `multiply` takes it: float32 as it is, and bfloat16 in pairs."""
    raise NotImplementedError("for compiled code only")


@overload(view_as_operand)
def _view_as_operand(matrix):  # type: ignore[no-untyped-def]  # numba compares this signature with the lambdas'
    return (lambda matrix: matrix) if matrix.dtype == types.float32 else (lambda matrix: matrix.view(np.uint32))


@jit_function
def pack_panels(matrix: Array) -> Array:
    """A right operand that will be used many times, as [panels, k, PANEL], so that it is read in one stream."""
    (depth, columns), values_per_word = matrix.shape, 4 // matrix.itemsize
    panels, words = -(-columns // PANEL), -(-depth // values_per_word)
    packed = allocate_aligned(panels * words, PANEL * values_per_word, matrix.dtype)
    for panel in range(panels):
        for k in range(depth):
            source, target = (
                matrix[k, panel * PANEL :],
                packed[panel * words + k // values_per_word, k % values_per_word :],
            )
            for j in range(min(PANEL, len(source))):
                target[j * values_per_word] = source[j]
    return view_as_operand(packed).reshape((panels, words, PANEL))


@jit_function
def multiply_packed(c: Array, a: Array, packed: Array) -> None:
    for panel in range(len(packed)):
        multiply(c[:, panel * PANEL : (panel + 1) * PANEL], a, packed[panel], False)


@jit_function
def allocate_buffer(rows: int, columns: int) -> Array:
    """A zeroed float32 matrix whose rows are padded to a multiple of `WIDTH`."""
    return allocate_aligned(rows, round_up_to_width(columns), np.float32)
