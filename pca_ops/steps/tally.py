"""What a pass over the rows counts."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pca_ops.core import Bools, Ints


@dataclass
class Tally:
    rows: int = 0
    incomplete: int = 0  # rows with a missing feature
    unscored: int = 0
    imputed: int = 0
    without_model: int = 0
    unseen_level: int = 0
    outliers: int = 0
    missing_by_feature: Any = 0  # an array, from the first missing value on
    rows_by_group: Counter[str] = field(default_factory=Counter)
    incomplete_by_group: Counter[str] = field(default_factory=Counter)

    def count_groups(self, keys: list[str], codes: Ints, gaps: Bools | None) -> None:
        self.rows_by_group.update(dict(zip(keys, np.bincount(codes).tolist(), strict=True)))
        if gaps is not None:
            self.incomplete_by_group.update(keys[code] for code in codes[gaps].tolist())

    @property
    def mostly_missing_groups(self) -> list[str]:
        return sorted(key for key, count in self.incomplete_by_group.items() if 2 * count > self.rows_by_group[key])

    def merge(self, other: "Tally") -> "Tally":
        for name, value in vars(other).items():
            if isinstance(value, Counter):
                getattr(self, name).update(value)
            else:
                setattr(self, name, getattr(self, name) + value)
        return self
