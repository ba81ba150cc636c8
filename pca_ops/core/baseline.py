"""How far the drift figures wander among the fitted rows, in stretches of each length.

A slow sensor spends a whole hour above its mean, and a valve stays shut for a day. A window is compared
with the stretches of about its own length, so that what the fit has seen is no drift.
"""

import numpy as np

from pca_ops.core import Bools, Floats, Ints

FIGURES = ("usual_level", "usual_relation", "usual_calm", "usual_missing")  # 0 in each means "as in the whole fit"
SHORTEST = 8  # rows; each further span is twice the last
WILD = 10.0  # deviations, past which one value counts no more


def n_spans(n_rows: float) -> int:
    return int(np.log2(max(n_rows / SHORTEST, 1))) + 1


def span_for(n_rows: Floats) -> Ints:
    """The longest span that surely fits inside a window of so many rows."""
    return np.log2(np.maximum(0.8 * n_rows / SHORTEST, 1)).astype(np.int64)


def envelope(z: Floats, relation: Floats, missing: Bools, n_rows: float) -> Floats:
    """(figures, features, spans) from an ordered sample of a group's `n_rows`. `z` and `relation` have variance 1."""
    p, n = z.shape
    size = max(1, n // 1024)  # of the cells that stretches are made of

    def sums(values: Floats) -> Floats:
        cells = values[:, : n // size * size].reshape(p, -1, size).mean(axis=2)
        return np.hstack([np.zeros((p, 1)), cells.cumsum(axis=1)])

    z = np.clip(z, -WILD, WILD)
    running = np.array([*map(sums, (z, np.square(z), np.minimum(np.square(relation), WILD**2), missing))])
    usual = np.zeros((len(FIGURES), p, n_spans(n_rows)))
    for span in range(usual.shape[2]):
        sampled = SHORTEST * 2**span * n / n_rows
        cells = min(int(np.ceil(max(sampled, SHORTEST) / size)), n // size)
        mean, square, related, absent = (running[:, :, cells:] - running[:, :, :-cells]) / cells
        variance = (square - mean**2).min(axis=1)
        # Where the sample is too thin for so short a span, a smooth series moves in step with the time allowed.
        spread = np.sqrt(variance * (variance > 1e-12)) * min(sampled / SHORTEST, 1)
        usual[:, :, span] = square.max(axis=1), related.max(axis=1), np.maximum(1 - spread, 0), absent.max(axis=1)
    return usual


def widest(envelopes: list[Floats]) -> Floats:
    """One envelope that covers them all. Each stands, beyond its longest span, for what that one reached."""
    longest = np.arange(max(each.shape[-1] for each in envelopes))
    return np.max([each.take(longest, axis=-1, mode="clip") for each in envelopes], axis=0)
