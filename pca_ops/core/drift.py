"""Whether new rows still look like the fitted ones. docs/maths.md gives the tests and their reasons."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pca_ops.core import Bools, Floats, Ints, divide
from pca_ops.core.decomposition import Components
from pca_ops.core.scoring import Projection, contribution_weight

MIN_ROWS = 10  # fewer give no usable standard error
MARGIN = 1.5  # standard errors, in a 20-row window of one group
RESIDUAL_FLOOR = 1e-12  # of a feature's variance: what counts as "no residual" in the fit
SHRINK_EVIDENCE = 9.0  # −log of the chance that a sound window shows a shrunken spread


@dataclass
class DriftSums:
    """For each group, sums over its rows of the figures T², SPE, each z² and each residual²."""

    count: Floats
    total: Floats  # (groups, 2 + 2·features)
    total_square: Floats
    z_total: Floats  # (groups, features)

    @classmethod
    def of(cls, model: Components, projections: Iterable[Projection], weights: Floats | None) -> "DriftSums":
        """`weights` is 0 for a row to leave out and 1 for the rest."""
        n_groups, p = model.mean.shape
        sums = cls(*(np.zeros((n_groups, *shape)) for shape in ([], [2 + 2 * p], [2 + 2 * p], [p])))
        for each in projections:
            at, w = each.block.groups, each.block.weights(weights)
            w = np.ones((len(each.z), each.z.shape[2], 1)) if w is None else w[:, :, None]
            z_squared = np.square(each.z)
            constant = model.variance[at] == 0  # has no scale, so count the rows that left its value
            z_squared[constant] = z_squared[constant] > 0
            figures = [each.t2[:, None], each.spe[:, None], z_squared, np.square(each.residual)]
            sums.count[at] = w.sum(axis=(1, 2))
            sums.total[at] = np.hstack([figure @ w for figure in figures])[:, :, 0]
            sums.total_square[at] = np.hstack([np.square(figure) @ w for figure in figures])[:, :, 0]
            sums.z_total[at] = (each.z @ w)[:, :, 0]
        return sums

    def merge(self, other: "DriftSums") -> "DriftSums":
        for name, array in vars(self).items():
            array += getattr(other, name)
        return self


@dataclass(frozen=True)
class Drift:
    drifted: Bools  # for each group
    t2_ratio: float | None
    spe_ratio: float | None
    features: Ints  # behind the drift, worst first
    judged: Bools  # the groups with enough rows


def assess(model: Components, sums: DriftSums, max_ratio: float) -> Drift:
    p = model.mean.shape[1]
    n, judged = sums.count[:, None], sums.count >= MIN_ROWS
    mean = divide(sums.total, n)
    error = np.sqrt(divide(np.maximum(divide(sums.total_square, n) - mean**2, 0), np.maximum(n - 1, 0)))
    # Wider for fewer rows, as Student's t is, and for many groups, since any one of them raises the alarm.
    margin = MARGIN + 1.5 * (1 / np.clip(n, MIN_ROWS, 20) - 1 / 20) + 0.25 * np.log10(max(judged.sum(), 1))
    expected = _expected(model)
    allowed = expected * np.hstack([np.full((len(n), 2), max_ratio), max_ratio**2 * _fit_noise(model)])
    excess = divide(mean - margin * error, allowed)  # above 1 is drift

    spread = np.sqrt(np.maximum(mean[:, 2 : 2 + p] - divide(sums.z_total, n) ** 2, 0))
    shrunk = _shrunk(model, spread, n, max_ratio)
    drifted = judged & ((excess > 1).any(axis=1) | shrunk.any(axis=1))

    blame = _blame(model, mean, expected, excess, np.where(shrunk, spread, np.inf))[drifted].sum(axis=0)

    def ratio(figure: int) -> float | None:
        weight = sums.count * (expected[:, figure] > 0)
        return float(divide(mean, expected)[:, figure] @ weight / weight.sum()) if weight.any() else None

    return Drift(drifted, ratio(0), ratio(1), np.argsort(-blame, kind="stable")[: np.count_nonzero(blame)], judged)


def _blame(model: Components, mean: Floats, expected: Floats, excess: Floats, shrunken_spread: Floats) -> Floats:
    """How much each feature is behind its group's drift; 0 for one that isn't.

    A faulty feature raises its neighbours' residuals too. So those that moved themselves come first, and
    the rest in the order of their contribution to SPE.
    """
    own, residual = np.hsplit(excess[:, 2:], 2)
    moved = np.maximum(own * (own > 1), divide(model.variance, shrunken_spread**2 + 1e-9 * model.variance))
    grown = np.hsplit(np.maximum(mean - expected, 0)[:, 2:], 2)
    gain = np.where(model.spe_limit[:, None] > 0, grown[1] * np.maximum(contribution_weight(model), 1), grown[0])
    gain = divide(gain, gain.max(axis=1, keepdims=True))
    # Where only T² or SPE crossed its line, name the features that grew most.
    crossed = ((moved > 0) | (residual > 1)).any(axis=1, keepdims=True)
    return np.where(moved > 0, 1 + moved, np.where(crossed, (gain + 1e-9) * (residual > 1), gain * (gain > 0.5)))


def _expected(model: Components) -> Floats:
    """The mean of each figure over the fitted rows; 0 where it isn't tested."""
    n = model.n_rows[:, None]
    # A feature that never moved in n rows may still move in 3 of n: the rule of three.
    own = np.where(model.variance > 0, model.variance, 3 / n)
    residual = np.maximum(model.residual_variance, RESIDUAL_FLOOR * model.variance)
    spe = model.residual_variance.sum(axis=1, keepdims=True)
    return np.hstack([model.n_components[:, None], spe, own, residual]) * (n - 1) / n


def _fit_noise(model: Components) -> Floats:
    """An allowance for a variance that rests on a handful of fitted rows, as a rare level's does."""
    largest_row_share = divide(model.max_deviation**2, model.variance * model.n_rows[:, None])
    return np.tile(1 + 4 * largest_row_share**2, 2)


def _shrunk(model: Components, spread: Floats, n: Floats, max_ratio: float) -> Bools:
    """Where a spread fell by the ratio, and not merely because the window missed the rare large values."""
    lost = 1 - divide(spread**2, model.variance)
    # The chance of such a loss is below exp(−n·lost²/2κ), and the kurtosis κ below the largest squared z.
    by_rows = n * lost**2 * model.variance > 2 * SHRINK_EVIDENCE * model.max_deviation**2
    by_step = spread < model.typical_step / (2 * max_ratio)
    return (spread * max_ratio < np.sqrt(model.variance)) & (by_rows | by_step)
