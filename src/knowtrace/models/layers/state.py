"""Parts of a model's incremental `State`: a recurrent layer's step, and a table with one row per key seen.

Each part stores its tensors under keys that start with the `name` that the model gives it.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from knowtrace.kernels.bridge import jit_kernel
from knowtrace.kernels.linear import linear
from knowtrace.models.base import State

SLOT_BITS = 32
UNUSED_ENTRY = 2**62  # sorts after every entry of a table's index, and matches no key


def init_rnn_state(name: str, layer: nn.RNNBase, batch_size: int) -> State:
    """Zeros [B, hidden] for a one-layer LSTM or GRU. Its output is `state[name]`."""
    names = [name, f"{name}.cell"] if isinstance(layer, nn.LSTM) else [name]
    return {key: next(layer.parameters()).new_zeros(batch_size, layer.hidden_size) for key in names}


def step_rnn(state: State, name: str, layer: nn.RNNBase, x: Tensor, projected: bool = False) -> Tensor:
    """Advance the layer's tensors in `state` by the input x [B, inputs], and return its new output [B, hidden].

    `projected` means that the layer's input weights are the identity, as `make_preprojected_rnn` sets them.
    """
    input_weights, hidden_weights, input_bias, hidden_bias = layer.all_weights[0]
    if isinstance(layer, nn.GRU):
        state[name] = torch.gru_cell(x, state[name], input_weights, hidden_weights, input_bias, hidden_bias)
        return state[name]
    gates = x + input_bias if projected else linear(x, input_weights, input_bias)
    gates += linear(state[name], hidden_weights, hidden_bias)
    input_gate, forget_gate, _, output_gate = gates.sigmoid().chunk(4, -1)
    candidate = gates.narrow(-1, 2 * layer.hidden_size, layer.hidden_size).tanh()
    cell = state[f"{name}.cell"] = torch.addcmul(forget_gate * state[f"{name}.cell"], input_gate, candidate)
    state[name] = output_gate * cell.tanh()
    return state[name]


def init_table(name: str, default_row: Tensor, batch_size: int) -> State:
    """An empty table per student, from keys in [0, 2³⁰) to rows with the shape and dtype of `default_row`.

    It grows with the distinct keys written, and a read takes logarithmic time. `name.rows` [B, capacity, ...]
    has `default_row` in slot 0. `name.index` [B, capacity] is sorted, and holds key·2³² + slot for each key.
    """
    device = default_row.device
    return {
        f"{name}.rows": default_row.detach().expand(batch_size, 1, *default_row.shape).clone(),
        f"{name}.index": torch.full((batch_size, 1), UNUSED_ENTRY, device=device),
        f"{name}.count": torch.zeros(batch_size, 1, dtype=torch.int64, device=device),
    }


def read_table(state: State, name: str, keys: Tensor) -> Tensor:
    """A copy [B, ..., *row shape] of each student's rows for `keys` [B, ...]. An unwritten key has the default row."""
    rows, row_indices = state[f"{name}.rows"], find_table_rows(state, name, keys.cpu().numpy())
    flat_rows = rows.flatten(0, 1).index_select(0, torch.from_numpy(row_indices.ravel()).to(rows.device))
    return flat_rows.view(*keys.shape, *rows.shape[2:])


def write_table(state: State, name: str, keys: Tensor, rows: Tensor) -> None:
    """Store `rows` [B, ..., *row shape] under `keys` [B, ...], in place. A repeated key keeps one of its rows."""
    row_indices = find_table_rows(state, name, keys.cpu().numpy(), insert=True)
    table = state[f"{name}.rows"]
    row_shape = table.shape[2:]
    table.view(-1, *row_shape)[torch.from_numpy(row_indices.ravel())] = rows.reshape(-1, *row_shape)


def find_table_rows(state: State, name: str, keys: np.ndarray, insert: bool = False) -> np.ndarray:
    """For `keys` [B, ...], indices into the table's rows as [B · capacity, ...]. Keys are searched on the host.

    A key that a student's table lacks gets the default row; or with `insert`, a new row of zeros.
    """
    index, flat_keys = state[f"{name}.index"].cpu().numpy(), np.ascontiguousarray(keys).reshape(len(keys), -1)
    row_indices, missing_count = _search_keys(index, flat_keys)
    if insert and missing_count:
        rows, counts = state[f"{name}.rows"], state[f"{name}.count"].cpu().numpy()
        if (shortfall := int(counts.max()) + missing_count + 1 - index.shape[1]) > 0:
            growth = max(shortfall, index.shape[1] // 4)  # geometric, so that copying takes amortised constant time
            index = np.pad(index, ((0, 0), (0, growth)), constant_values=UNUSED_ENTRY)
            state[f"{name}.rows"] = F.pad(rows, (0, 0) * (rows.dim() - 2) + (0, growth))
        _insert_keys(index, counts, flat_keys)
        state[f"{name}.index"], state[f"{name}.count"] = (torch.from_numpy(x).to(rows.device) for x in (index, counts))
        row_indices, _ = _search_keys(index, flat_keys)
    return row_indices.reshape(keys.shape)


@jit_kernel
def _search_keys(index: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, int]:
    """The row indices of `keys` [B, K], and the largest number of them that one student's table lacks."""
    row_indices, capacity, max_missing_count = np.empty(keys.shape, np.int64), index.shape[1], 0
    for student in range(len(keys)):
        missing_count = 0
        for column in range(keys.shape[1]):
            first_entry = keys[student, column] << SLOT_BITS
            slot = index[student, min(np.searchsorted(index[student], first_entry), capacity - 1)] - first_entry
            is_present = 0 < slot < capacity
            row_indices[student, column] = student * capacity + slot * is_present
            missing_count += not is_present
        max_missing_count = max(max_missing_count, missing_count)
    return row_indices, max_missing_count


@jit_kernel
def _insert_keys(index: np.ndarray, counts: np.ndarray, keys: np.ndarray) -> None:
    """Give each missing one of `keys` [B, K] the next free slot, and keep `index` sorted. It has the capacity."""
    for student in range(len(keys)):
        entries = index[student]
        for key in keys[student]:
            position, count = np.searchsorted(entries, key << SLOT_BITS), counts[student, 0]
            if position <= count < len(entries) and entries[position] >> SLOT_BITS != key:
                for target in range(count, position, -1):
                    entries[target] = entries[target - 1]
                entries[position], counts[student, 0] = (key << SLOT_BITS) + count + 1, count + 1
