"""Numbers that are no measurements: identifiers, counters, and the values that stand for missing ones."""

import re
from collections.abc import Collection

import numpy as np

from pca_ops.core import Floats
from pca_ops.spec.errors import UserError
from pca_ops.steps.extremes import Extremes
from pca_ops.steps.layout import Layout

MIN_COUNTER_ROWS = 12  # fewer may be evenly spaced by chance
MIN_DENSITY = 0.9  # of a counter's steps that are present: rows get deleted
# How many times the other values' range a sentinel lies from them. A price may well be 999; nothing is −999.
FAR_ABOVE, FAR_BELOW = 3.0, 0.5

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")
_IDS = {"id", "pk", "fk", "uid", "uuid", "guid", "rowid", "zip", "zipcode", "postcode", "fips"}
_SERIALS = {"key", "no", "nr", "num", "number", "code", "serial", "ref"}
_ORDINARY = re.compile(
    r".*(aid|acid|[^ns]oid|(?<!l)uid|lipid|humid|solid|valid|rapid|grid|hybrid|covid|chlorid|oxid|turbid|rigid)"
    r"|(out|un|max|min|last|best|high|low)?(bid|mid|lid|kid|skid|arid|resid)"
)


def is_named_as_identifier(name: str, *, holds_integers: bool) -> bool:
    """`id` and `*_id` always are. Other spellings are only in a column of integers: PipeID may be a diameter."""
    words = [word.lower() for word in _WORDS.findall(name) if not word.isdecimal()]
    if re.fullmatch(r"(.*_)?id", name.strip(), re.IGNORECASE | re.DOTALL):
        return True
    if not (words and holds_integers):
        return False
    is_fused = words[-1].endswith("id") and not _ORDINARY.fullmatch(words[-1])  # as a database folds CustomerID
    return is_fused or words[0] == "id" or words[-1] in _IDS or words[-2:] in (["zip", "code"], ["postal", "code"])


def identifiers(layout: Layout, sample: Floats, extremes: Extremes, n_rows: int, settled: Collection[str]) -> list[str]:
    """The columns that a `sample` of so many rows shows to be identifiers or counters, but for those `settled`."""
    found = []
    for name in (name for name, length in layout.numbers.items() if length is None and name not in settled):
        j = layout.number_index[name]
        if (np.floor(sample[j, :64]) < sample[j, :64]).any():
            continue
        values = np.sort(sample[j][np.isfinite(sample[j])])
        if not len(values) or (values % 1).any():
            continue
        steps, words = np.diff(values), _WORDS.findall(name)
        is_unique = len(values) >= MIN_COUNTER_ROWS and steps.all() and steps.max() < 2**53
        is_serial = len(words) > 1 and words[-1].lower() in _SERIALS
        span = max(extremes.high[j], values[-1]) - min(extremes.low[j], values[0])
        is_even = is_unique and n_rows >= MIN_DENSITY * (span / np.gcd.reduce(steps.astype(np.int64)) + 1)
        if is_named_as_identifier(name, holds_integers=True) or (is_unique and is_serial) or is_even:
            found.append(name)
    return found


def refuse_sentinels(names: list[str], extremes: Extremes, left_out: Collection[str]) -> None:
    for (j, value), count in extremes.nines.most_common():
        low, high = extremes.low[j], extremes.high[j]
        is_far = value > high + FAR_ABOVE * (high - low) or value < low - FAR_BELOW * (high - low)
        if count > 1 and low <= high and is_far and names[j] not in left_out:
            shown = np.format_float_positional(np.float32(value) if np.float32(value) == value else value, trim="-")
            raise UserError(
                f"Feature {names[j]!r} is {shown} in {count:,} rows, and otherwise lies between {low:.6g} and "
                f"{high:.6g}. Such a value would swamp the feature, and usually stands for a missing one. If so, set "
                f"missing_values to {shown}. If it is a real measurement, name the features in feature_columns."
            )
