"""Varimax rotation with Kaiser normalisation."""

import numpy as np

from pca_ops.core import Floats, Ints, divide

MAX_STEPS = 2000
UNDAMPED_STEPS = 100
TOLERANCE = 1e-13


def varimax(loadings: Floats, counts: Ints) -> Floats:
    """For each group, the orthogonal T that makes loadings·T simplest, with columns by falling variance.

    `loadings` is (groups, features, components), of which each group keeps the first `counts`.
    """
    turns = np.tile(np.eye(loadings.shape[2]), (len(loadings), 1, 1))
    for k in np.unique(counts[counts > 1]):
        groups = np.flatnonzero(counts == k)
        kept = loadings[groups, :, :k]
        turn = _converge(kept)
        order = np.argsort(-np.square(kept @ turn).sum(axis=1), axis=1, kind="stable")
        turns[groups, :k, :k] = np.take_along_axis(turn, order[:, None, :], axis=2)
    return turns


def _converge(loadings: Floats) -> Floats:
    lengths = np.linalg.norm(loadings, axis=2, keepdims=True)
    rows = divide(loadings, lengths)
    n_features = np.count_nonzero(lengths, axis=1, keepdims=True)  # constant features take no part
    turn = np.tile(np.eye(loadings.shape[2]), (len(loadings), 1, 1))
    active = np.arange(len(loadings))
    for step in range(MAX_STEPS):
        last, x = turn[active], rows[active]
        turned = x @ last
        squares = turned * turned
        gradient = x.mT @ (turned * (squares - squares.sum(axis=1, keepdims=True) / n_features[active]))
        # The plain iteration can swing between two points for ever; a pull towards the last one settles it.
        pull = 1e-12 if step < UNDAMPED_STEPS else 0.2 * np.abs(gradient).max(axis=(1, 2), keepdims=True)
        left, _, right = np.linalg.svd(gradient + pull * last)
        turn[active] = left @ right
        active = active[np.abs(turn[active] - last).max(axis=(1, 2)) > TOLERANCE]
        if not len(active):
            break
    return turn
