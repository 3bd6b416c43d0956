"""Compiles each kernel at the largest shape that it covers, with no GPU, and prints the shared memory that it takes."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type
from triton_cases import (
    compute_value_and_gradients,
    load_form,
    make_decayed_attention_case,
    make_lookup_case,
    make_memory_case,
    make_projected_lstm_case,
)

CAPABILITIES = 80, 89, 90


def compile_kernel(kernel, grid, *arguments, **options):
    values = dict(zip(kernel.arg_names, arguments, strict=True))
    constants = {parameter.name: values[parameter.name] for parameter in kernel.params if parameter.is_constexpr}
    signature = {name: "constexpr" if name in constants else mangle_type(x) for name, x in values.items()}
    aligned = {(index,): [["tt.divisibility", 16]] for index, x in enumerate(arguments) if torch.is_tensor(x)}
    for capability in CAPABILITIES:
        source = ASTSource(kernel, signature, constants, aligned)
        compiled = triton.compile(source, GPUTarget("cuda", capability, 32), options)
        print(f"{kernel.__module__}.{kernel.__name__}", arguments[0].dtype, capability, compiled.metadata.shared)


if __name__ == "__main__":
    attention, lstm, memory, rows = (load_form(name, "cuda") for name in ("attention", "lstm", "memory", "rows"))
    attention.launch = lstm.launch = memory.launch = rows.launch = compile_kernel
    lstm.count_multiprocessors = lambda device: 132
    head_size = attention.MAX_KEY_ELEMENTS // attention.MAX_KEYS
    largest_lstm = make_projected_lstm_case(1, 2, lstm.MAX_HIDDEN)
    largest_attention = make_decayed_attention_case(1, attention.MAX_KEYS, head_size)
    for case in (largest_lstm, largest_attention, make_lookup_case(1, 2, 256)):
        compute_value_and_gradients(case, "cuda", torch.bfloat16)
    for case in (
        make_projected_lstm_case(1, 2, lstm.MAX_FLOAT32_TRAINING_HIDDEN),
        make_decayed_attention_case(1, attention.MAX_FLOAT32_TRAINING_KEY_ELEMENTS // head_size, head_size),
        make_memory_case(1, 2, 200, memory.MAX_SLOTS),
        make_lookup_case(1, 2, 256),
    ):
        compute_value_and_gradients(case, "cuda", torch.float32)
    with torch.no_grad():
        for call, inputs, _ in (largest_lstm, largest_attention):
            call("cuda", *inputs)
