"""Gradient-boosted trees, fitted by scikit-learn and stored as tensors, so that they are saved with the weights."""

import numpy as np
import torch
from torch import Tensor, nn

from knowtrace.kernels.bridge import jit_function, jit_kernel
from knowtrace.kernels.matmul import Array, allocate_buffer
from knowtrace.kernels.simd import WIDTH, add_to, full, if_less, load, store

LEAF_COUNT = 31
MAX_TRAINING_ROWS = 300_000  # a larger training set is subsampled: trees this small gain little from more
ROW_BLOCK_SIZE = 8 * WIDTH


class Trees(nn.Module):
    """A node goes to its second child if features[feature] > value. A leaf has no children, and adds its value."""

    feature: Tensor
    value: Tensor
    children_of: Tensor
    base: Tensor

    def __init__(self, tree_count: int) -> None:
        super().__init__()
        nodes = tree_count, 2 * LEAF_COUNT - 1
        self.register_buffer("feature", torch.zeros(nodes, dtype=torch.int32))
        self.register_buffer("value", torch.zeros(nodes))
        self.register_buffer("children_of", torch.zeros(*nodes, 2, dtype=torch.int32))
        self.register_buffer("base", torch.zeros(()))

    def fit(self, features: Array, correct: Array, learning_rate: float, seed: int) -> None:
        from sklearn.ensemble import HistGradientBoostingClassifier  # slow to import; only training needs it
        from threadpoolctl import threadpool_limits

        rows = np.random.default_rng(seed).permutation(len(correct))[:MAX_TRAINING_ROWS]
        if np.ptp(correct[rows]) == 0:  # scikit-learn would treat a single class as class 0, even if it is 1
            return
        booster = HistGradientBoostingClassifier(
            learning_rate=learning_rate,
            max_iter=len(self.value),
            max_leaf_nodes=LEAF_COUNT,
            min_samples_leaf=100,
            l2_regularization=50,
            max_features=0.3,
            max_bins=63,
            early_stopping=False,
            random_state=seed,
        )
        with threadpool_limits(1, "openmp"):
            booster.fit(features[rows], correct[rows])
        self.base.fill_(booster._baseline_prediction.item())
        for tree, (predictor,) in enumerate(booster._predictors):
            nodes, size = predictor.nodes, len(predictor.nodes)
            # Rounded down, a threshold splits float32 values exactly as the float64 one does.
            rounded = nodes["num_threshold"].astype(np.float32)
            thresholds = np.where(rounded > nodes["num_threshold"], np.nextafter(rounded, -np.inf), rounded)
            self.feature[tree, :size] = torch.tensor(nodes["feature_idx"].astype(np.int32))
            self.value[tree, :size] = torch.tensor(np.where(nodes["is_leaf"], nodes["value"], thresholds))
            self.children_of[tree, :size] = torch.tensor(np.stack([nodes["left"], nodes["right"]], 1).astype(np.int32))

    def forward(self, features: Array) -> Array:
        """Logits [N] for `features` [N, feature count]."""
        return compute_tree_logits(features, *self.get_arrays())

    def get_arrays(self) -> list[Array]:
        """The buffers on the host, as `compute_tree_logits` takes them."""
        return [
            x.numpy(force=True) for x in (self.feature, self.value.float(), self.children_of, self.base.float()[None])
        ]


@jit_function
def _are_below(indices: Array, bound: int) -> bool:
    largest = np.uint32(0)
    for i in range(len(indices)):
        largest = max(largest, np.uint32(indices[i]))  # a negative index wraps around
    return bool(largest < bound)


@jit_kernel
def compute_tree_logits(x: Array, feature: Array, value: Array, children: Array, base: Array) -> Array:
    """Evaluate each tree bottom-up with one row per SIMD lane: a node selects a child's output without branching."""
    if not (_are_below(feature.ravel(), x.shape[1]) and _are_below(children.ravel(), value.shape[1])):
        raise IndexError("a tree has a feature or child index out of range")
    logits, block_size = np.full(len(x), base[0], np.float32), min(len(x), ROW_BLOCK_SIZE)
    columns, outputs = allocate_buffer(x.shape[1], block_size), allocate_buffer(value.shape[1], block_size)
    for start in range(0, len(x), ROW_BLOCK_SIZE):
        rows = min(ROW_BLOCK_SIZE, len(x) - start)
        for i in range(rows):
            for column in range(x.shape[1]):
                columns[column, i] = x[start + i, column]
        for tree in range(len(value)):
            for node in range(value.shape[1] - 1, -1, -1):  # children come after their parent
                column, node_value = feature[tree, node], value[tree, node]
                first, second = children[tree, node, 0], children[tree, node, 1]
                if not first:
                    for i in range(0, rows, WIDTH):
                        store(outputs, (node, i), full(node_value))
                    continue
                for i in range(0, rows, WIDTH):
                    above, below = load(outputs, (second, i)), load(outputs, (first, i))
                    store(outputs, (node, i), if_less(node_value, load(columns, (column, i)), above, below))
            for i in range(0, rows, WIDTH):
                add_to(logits, (start + i,), load(outputs, (0, i)))
    return logits
