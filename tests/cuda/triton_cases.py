"""Calls of each operation that has a CUDA form. A case gives the call, its inputs, and those that may be bfloat16."""

from importlib import import_module

import torch
from torch import nn, rand, randint, randn


def load_form(operation, form):
    return import_module(f"knowtrace.kernels.{operation}.{form}")


def make_lstm_case(rows, steps, size):
    layer, ids = nn.LSTM(7, size, batch_first=True), randint(9, (rows, steps))

    def call(form, table, *weights):
        return call_with_weights(layer, weights, lambda: load_form("lstm", form).run_lstm(layer, table, ids))

    return call, [randn(9, 7), *layer.parameters()], []


def make_projected_lstm_case(rows, steps, size):
    layer = nn.LSTM(4 * size, size, batch_first=True)
    identity, *weights = nn.init.eye_(layer.weight_ih_l0).detach(), *list(layer.parameters())[1:]

    def call(form, x, *weights):
        all_weights = identity.to(weights[0].dtype), *weights
        return call_with_weights(layer, all_weights, lambda: load_form("lstm", form).run_lstm(layer, x, None, True))

    return call, [randn(rows, steps, 4 * size), *weights], [0]


def call_with_weights(layer, weights, function):
    layer._parameters.update(zip(list(layer._parameters), weights, strict=True))
    return function()


def make_attention_case(rows, steps, size, strict=True):
    def call(form, q, k, v):
        return load_form("attention", form).attend(q, k, v, strict, 0.0)

    return call, list(randn(3, rows, steps, 2, size)), [0, 1, 2]


def make_decayed_attention_case(rows, steps, size, strict=False):
    def call(form, q, k, v, rates):
        return load_form("attention", form).attend(q, k, v, strict, 0.0, rates)

    return call, [*randn(3, rows, steps, 2, size), 5 * rand(rows, 2, steps)], [0, 1, 2]  # some decays reach their floor


def make_strict_decayed_attention_case(*shape):
    return make_decayed_attention_case(*shape, strict=True)


def make_memory_case(rows, steps, size, slots=5):
    def call(form, *inputs):
        return load_form("memory", form).read_then_write(*inputs)

    weights = randn(rows, steps, slots).softmax(-1)
    return call, [randn(slots, size), weights, rand(rows, steps, size), randn(rows, steps, size)], [2, 3]


def make_lookup_case(rows, steps, size):
    ids = randint(70, (rows, steps, 3))
    return lambda form, table: load_form("rows", form).average_rows(table, ids), [randn(70, size)], [0]


CASES = [case for name, case in list(globals().items()) if name.startswith("make_")]


def compute_value_and_gradients(case, form, dtype):
    call, inputs, bfloat16_inputs = case
    use_bfloat16 = dtype == torch.bfloat16
    dtypes = [torch.float32 if use_bfloat16 and index not in bfloat16_inputs else dtype for index in range(len(inputs))]
    inputs = [x.detach().to(input_dtype).requires_grad_() for x, input_dtype in zip(inputs, dtypes, strict=True)]
    with torch.autocast(inputs[0].device.type, torch.bfloat16, enabled=use_bfloat16):
        value = call(form, *inputs)
    torch.manual_seed(1)
    return [value, *torch.autograd.grad(value, inputs, randn(value.shape).to(value.dtype))]
