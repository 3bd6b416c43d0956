"""The per-student table of `models.layers.state`."""

import pytest
import torch

from knowtrace.models.layers.state import init_table, read_table, write_table

LARGEST_KEY = 2**30 - 1


@pytest.mark.parametrize("keys_per_write", [1, 3])
def test_a_table_behaves_as_one_dict_per_student(keys_per_write):
    torch.manual_seed(0)
    all_keys, default_row = torch.tensor([*range(29), LARGEST_KEY]), torch.tensor([7.0, -1.0], dtype=torch.float64)
    state, expected = init_table("table", default_row, 2), default_row.repeat(2, 30, 1)
    for _ in range(60):
        indices = torch.stack([torch.randint(count, (keys_per_write,)) for count in (30, 4)])
        rows = torch.rand(2, 30, 2, dtype=torch.float64)[[[0], [1]], indices]  # equal for a repeated key
        write_table(state, "table", all_keys[indices], rows)
        expected[[[0], [1]], indices] = rows
        assert torch.equal(read_table(state, "table", all_keys.expand(2, -1)), expected)
    assert state["table.count"].flatten().tolist() == (expected != default_row).any(-1).sum(1).tolist()
    assert state["table.rows"].shape[1] < 40
