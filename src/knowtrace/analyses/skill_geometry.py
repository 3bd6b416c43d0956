"""Distances between KQN's unit skill vectors, their clusters, and the correlation of two distance matrices."""

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import adjusted_rand_score

MANTEL_PERMUTATIONS = 999
# The last three are defined for Euclidean distances only.
LINKAGES = {
    "cosine": ("average", "complete", "single", "weighted"),
    "euclidean": ("average", "complete", "single", "weighted", "centroid", "median", "ward"),
}


def compute_distances(vectors: np.ndarray, metric: str) -> np.ndarray:
    """One per pair, in scipy's condensed order. For unit vectors d_cos = d_euc² / 2."""
    euclidean = pdist(vectors.astype(np.float64))
    return euclidean if metric == "euclidean" else euclidean**2 / 2


def compute_linkage(vectors: np.ndarray, metric: str = "euclidean", linkage: str = "average") -> np.ndarray:
    return hierarchy.linkage(compute_distances(vectors, metric), linkage)


def compute_cluster_scores(vectors: np.ndarray, true_labels: np.ndarray) -> dict[str, dict[str, float]]:
    """The adjusted Rand index of each metric and linkage, cut at the true number of clusters."""

    def score_clustering(metric: str, linkage: str) -> float:
        labels = hierarchy.fcluster(compute_linkage(vectors, metric, linkage), len(set(true_labels)), "maxclust")
        return round(float(adjusted_rand_score(true_labels, labels)), 4)

    return {metric: {linkage: score_clustering(metric, linkage) for linkage in LINKAGES[metric]} for metric in LINKAGES}


def run_mantel_test(first: np.ndarray, second: np.ndarray) -> tuple[float, float] | tuple[None, None]:
    """Pearson's ρ of two condensed distance matrices, and its one-sided p-value under relabelled skills."""
    if np.ptp(first) == 0 or np.ptp(second) == 0:  # all distances equal: a correlation is undefined
        return None, None
    square, random = squareform(second), np.random.default_rng(0)

    def compute_correlation(order: np.ndarray) -> float:
        return float(np.corrcoef(first, squareform(square[np.ix_(order, order)], checks=False))[0, 1])

    rho = compute_correlation(np.arange(len(square)))
    exceedance_count = sum(
        compute_correlation(random.permutation(len(square))) >= rho for _ in range(MANTEL_PERMUTATIONS)
    )
    return rho, (1 + exceedance_count) / (MANTEL_PERMUTATIONS + 1)
