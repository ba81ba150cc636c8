"""Gaps filled by the textbook's conditional mean."""

import numpy as np


def with_expected_values(z, fitted, k):
    """`z` with its NaN filled, under the probabilistic PCA of `k` components of the centred `fitted` rows."""
    values, vectors = np.linalg.eigh(fitted.T @ fitted / (len(fitted) - 1))
    values[:-k] = values[:-k].mean() if k < len(values) else 0
    covariance, filled = vectors * values @ vectors.T, z.copy()
    for row in filled:
        gap = np.isnan(row)
        row[gap] = covariance[np.ix_(gap, ~gap)] @ np.linalg.solve(covariance[np.ix_(~gap, ~gap)], row[~gap])
    return filled
