"""A numba type for 16 floats at once, with arithmetic. LLVM maps it to whatever vectors the processor has."""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from knowtrace.kernels.bridge import jit_function

WIDTH = 16
FLOATS, WORDS = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(ir.IntType(32), WIDTH)
_BFLOAT16_BITS = ir.VectorType(ir.IntType(16), WIDTH)
_LANE_INDICES = ir.Constant(WORDS, list(range(WIDTH)))

Vector = Any  # in annotations: a value of the type below


class _VectorType(types.Type):
    pass


VECTOR = _VectorType("Lanes")
register_model(_VectorType)(lambda manager, value_type: models.PrimitiveModel(manager, value_type, FLOATS))


def splat(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    first_lane = builder.insert_element(ir.VectorType(scalar.type, WIDTH)(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first_lane, first_lane, WORDS(None))


def call_llvm(builder: ir.IRBuilder, name: str, returns: ir.Type, *arguments: ir.Value, **options: Any) -> ir.Value:
    value_type = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, value_type, f"llvm.{name}"), arguments, **options
    )


def _define_intrinsic(emit: Callable[..., ir.Value], returns: types.Type = VECTOR) -> Any:
    """A function of vectors. A scalar argument is broadcast to all lanes."""

    def resolve_types(_: Any, *argument_types: types.Type) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, _: Any, packed: list[ir.Value]) -> ir.Value:
            values = zip(cgutils.unpack_tuple(builder, packed[0]), argument_types, strict=True)
            return emit(
                builder,
                *(x if k == VECTOR else splat(builder, context.cast(builder, x, k, types.float32)) for x, k in values),
            )

        return returns(types.StarArgTuple.from_types(argument_types)), generate

    return intrinsic(resolve_types)


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    apply = _define_intrinsic(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if VECTOR in (a, b) else None)


for _name in ("add", "sub", "mul", "truediv"):
    for _symbol in (_name, f"i{_name}"):
        _define_operator(getattr(operator, _symbol), f"f{_name.removeprefix('true')}")


full = _define_intrinsic(lambda builder, x: x)
iota = _define_intrinsic(lambda builder, first: builder.fadd(first, builder.sitofp(_LANE_INDICES, FLOATS)))
if_less = _define_intrinsic(lambda builder, a, b, yes, no: builder.select(builder.fcmp_ordered("<", a, b), yes, no))
sqrt = _define_intrinsic(lambda builder, x: call_llvm(builder, "sqrt.v16f32", FLOATS, x))
reduce_sum = _define_intrinsic(
    lambda builder, x: call_llvm(
        builder, "vector.reduce.fadd.v16f32", FLOATS.element, FLOATS.element(-0.0), x, fastmath=["reassoc"]
    ),
    types.float32,
)
_rint = _define_intrinsic(lambda builder, x: call_llvm(builder, "rint.v16f32", FLOATS, x))
# Adding 1.5 · 2²³ leaves an integer in a float's low bits, from where it is shifted into the exponent.
_power_of_two = _define_intrinsic(
    lambda builder, n: builder.bitcast(
        builder.shl(builder.bitcast(builder.fadd(n, FLOATS(1.5 * 2**23 + 127)), WORDS), WORDS(23)), FLOATS
    )
)


@jit_function
def maximum(a: Vector, b: Vector) -> Vector:
    return if_less(a, b, b, a)


@jit_function
def exp(x: Vector) -> Vector:
    """Accurate to float32 precision on [−60, 60]. Below that it returns 0, which avoids slow denormals."""
    bounded = if_less(60, x, 60, x)
    n = _rint(bounded * (1 / math.log(2)))
    r = bounded - n * math.log(2)
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return if_less(x, -60, 0, series * _power_of_two(n))


@jit_function
def sigmoid(x: Vector) -> Vector:
    return 1 / (1 + exp(0 - x))


@jit_function
def tanh(x: Vector) -> Vector:
    return 2 / (1 + exp(-2 * x)) - 1


@intrinsic
def uniform(_: Any, seed: types.Type, counter: types.Type) -> Any:
    """Random numbers in [0, 1): a hash of the seed and the counter, so a backward pass can regenerate them."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        key, count = (splat(builder, builder.trunc(value, WORDS.element)) for value in values)
        x = builder.add(builder.mul(count, WORDS(WIDTH)), _LANE_INDICES)
        x = builder.add(builder.mul(x, WORDS(0x9E3779B1)), key)
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):  # MurmurHash3's final mix
            x = builder.mul(builder.xor(x, builder.lshr(x, WORDS(shift))), WORDS(factor))
        return builder.fmul(builder.sitofp(builder.lshr(x, WORDS(8)), FLOATS), FLOATS(2.0**-24))

    return VECTOR(types.int64, types.int64), generate


def _emit_address(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> tuple[Any, ...]:
    """The address of `array[index]`, its type, whether 16 elements remain in the row, and the mask of those."""
    value_type, index_type = signature.args[:2]
    array = context.make_array(value_type)(context, builder, values[0])
    parts = zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True)
    index = [context.cast(builder, part, part_type, types.intp) for part, part_type in parts]
    remaining = builder.sub(cgutils.unpack_tuple(builder, array.shape)[-1], index[-1])
    lane_mask = builder.icmp_signed("<", _LANE_INDICES, splat(builder, builder.trunc(remaining, WORDS.element)))
    storage_type = FLOATS if value_type.dtype == types.float32 else _BFLOAT16_BITS
    address = builder.bitcast(
        cgutils.get_item_pointer(context, builder, value_type, array, index), storage_type.as_pointer()
    )
    return address, storage_type, builder.icmp_signed(">=", remaining, remaining.type(WIDTH)), lane_mask


def _get_masked_intrinsic_name(operation: str, storage_type: ir.VectorType) -> str:
    return f"masked.{operation}.v16{'f32' if storage_type == FLOATS else 'i16'}.p0"


@intrinsic
def load(_: Any, array: types.Type, index: types.Type) -> Any:
    """16 elements from `index` along the last axis, of float32 or bfloat16. Lanes past the row's end are 0."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        address, storage_type, is_full, lane_mask = _emit_address(context, builder, signature, values)
        slot = cgutils.alloca_once(builder, storage_type)
        with builder.if_else(is_full, likely=True) as (complete, partial):
            with complete:
                builder.store(builder.load(address, align=1), slot)
            with partial:
                arguments = address, ir.IntType(32)(1), lane_mask, storage_type(None)
                builder.store(
                    call_llvm(builder, _get_masked_intrinsic_name("load", storage_type), storage_type, *arguments), slot
                )
        x = builder.load(slot)
        return x if storage_type == FLOATS else builder.bitcast(builder.shl(builder.zext(x, WORDS), WORDS(16)), FLOATS)

    return VECTOR(array, index), generate


@intrinsic
def store(_: Any, array: types.Type, index: types.Type, vector: types.Type) -> Any:
    """The inverse of `load`. Lanes past the row's end are dropped."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        address, storage_type, is_full, lane_mask = _emit_address(context, builder, signature, values)
        x = values[2]
        if storage_type == _BFLOAT16_BITS:  # to the nearest bfloat16
            x = builder.trunc(
                builder.lshr(builder.add(builder.bitcast(x, WORDS), WORDS(0x8000)), WORDS(16)), _BFLOAT16_BITS
            )
        with builder.if_else(is_full, likely=True) as (complete, partial):
            with complete:
                builder.store(x, address, align=1)
            with partial:
                call_llvm(
                    builder,
                    _get_masked_intrinsic_name("store", storage_type),
                    ir.VoidType(),
                    x,
                    address,
                    ir.IntType(32)(1),
                    lane_mask,
                )
        return context.get_dummy_value()

    return types.none(array, index, vector), generate


@jit_function
def add_to(array: Any, index: tuple[int, ...], x: Vector) -> None:
    store(array, index, load(array, index) + x)


@jit_function
def round_up_to_width(size: int) -> int:
    return -(-size // WIDTH) * WIDTH
