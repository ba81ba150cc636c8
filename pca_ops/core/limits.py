"""The values of T² and SPE above which a row is an outlier."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

import numpy as np

from pca_ops.core import Floats, Ints, divide

MIN_FLAGGED_ROWS = 10  # an empirical limit needs n·α rows above it to be worth more than the formula
DIGIT_BITS = 8
DIGITS = 6  # sign, exponent and 36 bits of mantissa: eleven significant figures


def preload() -> None:
    """Start importing SciPy, which takes a fifth of a second, so that it loads while the rows are read."""
    threading.Thread(target=import_module, args=["scipy.special"]).start()


def t2_limit(n: Floats, k: Ints, alpha: float) -> Floats:
    """k(n − 1)/(n − k) · F₁₋α(k, n − k)."""
    from scipy.special import fdtri

    return k * (n - 1) / (n - k) * fdtri(k, n - k, 1 - alpha)


def spe_limit(dropped: Floats, alpha: float) -> Floats:
    """Pearson's three-moment χ² fit to the dropped eigenvalues; NaN where they hold no variance.

    The usual Jackson–Mudholkar formula can flag nearly every row, when its h₀ is negative.
    """
    from scipy.special import chdtri

    unit = dropped.max(axis=1)  # keeps the cubes in range
    first, second, third = (np.sum(divide(dropped, unit[:, None]) ** j, axis=1) for j in (1, 2, 3))
    freedom = np.where(unit > 0, divide(second**3, third**2), np.nan)
    return unit * (first + divide(third, second) * (chdtri(freedom, alpha) - freedom))


@dataclass
class DigitCounts:
    """How many values of each series have each next digit."""

    counts: Ints

    @classmethod
    def of(cls, values: Floats, series: Ints, prefixes: Ints, digit: int) -> "DigitCounts":
        """Count among the values that start with their series' prefix of `digit` digits."""
        bits = values.view(np.int64) >> (64 - DIGIT_BITS * (digit + 1))
        match = bits >> DIGIT_BITS == prefixes[series]
        cells = series[match] << DIGIT_BITS | bits[match] & ((1 << DIGIT_BITS) - 1)
        return cls(np.bincount(cells, minlength=len(prefixes) << DIGIT_BITS).reshape(len(prefixes), -1))

    def merge(self, other: "DigitCounts") -> "DigitCounts":
        self.counts += other.counts
        return self


def order_statistics(count: Callable[[Ints, int], DigitCounts], ranks: Ints) -> Floats:
    """Just above the `ranks`-th smallest value of each non-negative series, in flat memory.

    Such doubles sort as their bits do, so each pass over the values settles one more digit.
    """
    prefixes, series = np.zeros(len(ranks), np.int64), np.arange(len(ranks))
    for digit in range(DIGITS):
        counts = count(prefixes, digit).counts
        reached = counts.cumsum(axis=1)
        found = (reached[:, :-1] < ranks[:, None]).sum(axis=1)
        ranks = ranks - (reached - counts)[series, found]
        prefixes = prefixes << DIGIT_BITS | found
    # Two steps up, so that rounding in a later scoring can't flag the row that set the limit.
    return ((prefixes + 2) << (64 - DIGIT_BITS * DIGITS)).view(np.float64)
