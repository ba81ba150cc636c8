"""Which way each component points, and in what order rotated ones stand."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pca_ops.core import Floats, Ints, divide

SIGN_TIE = 1e-8


@dataclass(frozen=True)
class Reference:
    """The current version in a refit's groups and features; 0 wherever it has nothing."""

    n_components: Ints
    coefficient: Floats
    loading: Floats
    # (1, features, components): the model of all groups together, for the components that have no other guide.
    pooled: "Reference | None" = None
    keeps_order: bool = False  # whether rotated components take the places of these, as when they have names


def orient(
    vectors: Floats, reference: Reference | None, like: str, rising: Sequence[tuple[int, int]]
) -> tuple[Floats, float | None]:
    """The signs of the columns, and their lowest cosine with the reference's array that they are `like`.

    Each guide overrules the one before: the largest entry, the pooled model, the reference, and `rising`.
    """
    size = np.abs(vectors)
    largest = (size >= size.max(axis=1, keepdims=True) - SIGN_TIE).argmax(axis=1, keepdims=True)
    signs = np.where(np.take_along_axis(vectors, largest, axis=1) < 0, -1.0, 1.0)
    similarity = None
    for guide in filter(None, [reference and reference.pooled, reference]):
        width = min(vectors.shape[2], guide.coefficient.shape[2])
        ours, theirs = vectors[:, :, :width], getattr(guide, like)[:, :, :width]
        lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
        cosine = divide((ours * theirs).sum(axis=1), lengths)
        signs[:, 0, :width] = np.where(np.abs(cosine) > SIGN_TIE, np.sign(cosine), signs[:, 0, :width])
        similarity = min(1.0, float(np.abs(cosine)[lengths > 0].min())) if lengths.any() else None
    for i, (feature, sign) in enumerate(rising[: vectors.shape[2]]):
        signs[:, 0, i] = np.where(
            size[:, feature, i] > SIGN_TIE, sign * np.sign(vectors[:, feature, i]), signs[:, 0, i]
        )
    return signs, similarity


def in_order_of(reference: Reference, turn: Floats, loading: Floats, counts: Ints) -> Floats:
    """The turn with its columns in the reference's order. Rotated variances are close, and easily swap."""
    from scipy.optimize import linear_sum_assignment

    turn = turn.copy()
    for g, k in enumerate(counts):
        theirs = reference.loading[g, :, : min(k, reference.n_components[g])]
        likeness = np.abs(theirs.T @ divide(loading[g, :, :k], np.linalg.norm(loading[g, :, :k], axis=0)))
        matched = linear_sum_assignment(-likeness)[1]
        turn[g, :, :k] = turn[g][:, [*matched, *np.setdiff1d(np.arange(k), matched)]]
    return turn
