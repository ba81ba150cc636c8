"""Gross faults: rows that an empty stretch parts from the bulk. A limit set among them would hide them."""

import numpy as np

from pca_ops.core import Bools, Floats

MAX_SHARE = 0.07  # of the rows: a twentieth, with room for a sample's noise
MAX_TRIMMED = 0.25
LIGHT_TAIL = 0.02  # of the kept rows, beyond the limits for Gaussian ones
MIN_JUMP = np.log(1.6)
EVIDENCE = 6.0  # the stretch's length, in the gaps that the tail before it leads one to expect
STRAYS = 0.2  # rows that may lie in the stretch, for each row beyond it
MAX_TAIL = 2.2  # the reach of the 10% tail in interquartile ranges: 0.95 for a Gaussian, 1.8 for a log-normal
FAR_DEVIATIONS = 5.0
FAR_RATIO = 4.0  # of an SPE to nearly all the others
FEW = 0.005  # of the rows: if they are sound after all, the rate of false alarms rises by no more
ROWS_FOR_SCALE = 500


def faults(z: Floats, ratios: Floats, coefficient: Floats, is_level: Bools) -> Bools:
    """The rows that stand apart in their most extreme feature, or in T² or SPE as `ratios` to the formulas' limits.

    Sound rows form groups apart too: a rare level, an on/off tag, one large city, the night flights. So only the
    features with ordinary tails count, and more than a few rows count only if they also lie far out.
    """
    some = np.sort(z[:, :: max(1, z.shape[1] // ROWS_FOR_SCALE)], axis=1)
    low, lower, centre, upper, high = some[:, (np.array([0.1, 0.25, 0.5, 0.75, 0.9]) * some.shape[1]).astype(int)].T
    ordinary = ~is_level & (np.maximum(high - centre, centre - low) < MAX_TAIL * (upper - lower))
    ordinary &= (lower < centre) & (centre < upper)
    if not ordinary.any():
        return np.zeros(z.shape[1], bool)
    deviations = z[ordinary]
    deviations -= centre[ordinary, None]
    deviations *= 2.563 / (high - low)[ordinary, None]  # a Gaussian's 10% and 90% lie so many deviations apart
    extreme, is_rare = np.abs(deviations, out=deviations).max(axis=0), (np.abs(z[~ordinary]) > 3).any(axis=0)
    t2, spe = (apart(np.where(is_rare, 0, ratio)) for ratio in ratios)
    found = (apart(extreme**2) | t2 | spe) & (extreme > FAR_DEVIATIONS)
    if spe.any():
        # A relation among features with few values, as between a plan and its fee, has sound exceptions.
        broken = np.abs(z[:, spe] - coefficient @ (coefficient.T @ z[:, spe])).argmax(axis=0)
        is_far = ratios[1, spe] > FAR_RATIO * np.quantile(ratios[1, ~spe & ~is_rare], 0.99)
        found[spe] |= is_far & (ordinary & (low < lower) & (upper < high))[broken]
    return found | t2 | spe if np.mean((t2 | spe) & ~found) <= FEW else found


def among_trimmed(ratios: Floats, trimmed: Bools) -> Bools:
    """Which of the rows that a robust fit `trimmed` are faults, and not just the tail of the rest.

    Where the kept rows thin out well before their limits, whatever lies beyond is a fault. Where they have a
    heavy tail, only what stands apart from it is.
    """
    furthest = ratios.max(axis=0)
    is_light = np.mean(furthest[~trimmed] > 1) < LIGHT_TAIL
    return trimmed & (furthest > 1 if is_light else apart(furthest, MAX_TRIMMED))


def apart(distances: Floats, max_share: float = MAX_SHARE) -> Bools:
    """The squared distances that lie beyond an empty stretch, up to this share of them."""
    falling, n_apart, most = np.sort(distances)[::-1], 0, int(np.ceil(max_share * len(distances)))
    while n_apart < most and (more := _beyond_stretch(falling[n_apart:], most - n_apart)):
        n_apart += more
    return distances > falling[n_apart] if n_apart else np.zeros(len(distances), bool)


def _beyond_stretch(falling: Floats, most: int) -> int:
    """How many values lie beyond the most evident empty stretch, if there is one.

    In a tail that falls as a power, the gap in log below the i-th largest value is about slope/i. A heavy
    tail has a large slope, and so its own gaps are not taken for a stretch.
    """
    span = max(len(falling) // 5, 5)
    falling = falling[: most + int(STRAYS * most) + span + 1]
    if len(falling) <= most + span or falling[-1] <= 0:
        return 0
    logs, outside = np.log(falling), np.arange(1, most + 1)
    inside = outside + (STRAYS * outside).astype(int)  # the place of the first value on the bulk's side
    # Hill's estimate of the slope, from the values on the bulk's side.
    scaled = np.concatenate([[0], np.cumsum(-np.diff(logs) * np.arange(1, len(logs)))])
    slope = (scaled[np.minimum(inside + span, len(logs) - 1)] - scaled[inside]) / span
    jump, gaps = logs[outside - 1] - logs[inside], inside - outside + 1
    needed = np.maximum(MIN_JUMP, slope * np.log1p(gaps / (outside - 0.5)) * (1 + EVIDENCE / np.sqrt(gaps)))
    if (jump <= needed).all():
        return 0
    best = int(np.argmax(jump / needed))
    return best + 1 + int(np.argmax(-np.diff(logs[best : inside[best] + 1])))
