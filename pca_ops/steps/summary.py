"""The fitting step: a chunk's moments, labelled with its groups and levels so that they merge with any other's."""

from dataclasses import dataclass, field, replace

import numpy as np

from pca_ops.chunk import Chunk
from pca_ops.core.moments import Moments
from pca_ops.errors import UserError
from pca_ops.steps.layout import Inputs, Layout, with_indicators
from pca_ops.steps.tally import Tally

MAX_FEATURES = 10_000
MAX_LEVELS = 300
MAX_GROUPS = 100_000
MAX_MOMENT_BYTES = 2**30
MATRICES_IN_A_FIT = 7  # as measured: the moments, their scaled copy, and the eigensolver's copies and workspace


@dataclass
class Summary:
    layout: Layout
    groups: dict[str, int]  # key: its place in the moments, which may have spare room at the end
    moments: Moments
    tally: Tally = field(default_factory=Tally)

    def merge(self, other: "Summary") -> "Summary":
        tally = self.tally.merge(other.tally)
        if not self.groups or not other.groups:
            return replace(self if self.groups else other, tally=tally)
        if self.layout.levels != other.layout.levels:
            levels = {c: sorted({*ours, *other.layout.levels[c]}) for c, ours in self.layout.levels.items()}
            self._take_levels(levels)
            other._take_levels(levels)
        if not self.layout.group_by:
            self.moments = self.moments.merge(other.moments)
            return self
        at = np.array([self.groups.setdefault(key, len(self.groups)) for key in other.groups])
        if len(self.groups) > len(self.moments.count):
            check_size(self.layout, len(self.groups))
            self.moments = self.moments.with_room(len(self.groups) * 5 // 4)
        self.moments = self.moments.merge(other.moments.take(slice(len(at))), at)
        return self

    def _take_levels(self, levels: dict[str, list[str]]) -> None:
        if levels == self.layout.levels:
            return
        wider = replace(self.layout, levels=levels)
        check_size(wider)
        ours = [(column, level) for column, known in self.layout.levels.items() for level in known]
        place = {pair: i for i, pair in enumerate(ours, len(wider.number_names))}
        picks = [place.get((column, level), -1) for column in levels for level in levels[column]]
        self.moments = self.moments.with_features(np.array([*range(len(wider.number_names)), *picks]))
        self.layout = wider


def summarise(inputs: Inputs, chunk: Chunk) -> Summary:
    values = inputs.read(chunk)
    used = np.ones(len(chunk), bool) if values.weights is None else values.weights > 0
    filling = values.gaps is not None and inputs.on_missing == "mean"
    if filling:
        values.tally.imputed = values.tally.incomplete
    elif values.gaps is not None:
        values.tally.unscored = values.tally.incomplete
        used &= ~values.gaps

    def fitted_rows(array: np.ndarray) -> np.ndarray:
        return array if used.all() else array.compress(used, axis=-1)

    levels, places = {}, []
    for column, labels in zip(inputs.layout.levels, values.categories, strict=True):
        levels[column] = sorted(labels.values[i] for i in np.flatnonzero(np.bincount(labels.codes[used])))
        places.append(fitted_rows(labels.places_in({level: i for i, level in enumerate(levels[column])})))
    layout = replace(inputs.layout, levels=levels) if levels else inputs.layout
    keys = [] if not used.any() else values.groups.values if values.groups else [""]
    check_size(layout, len(keys))
    if not keys:
        return Summary(layout, {}, Moments.empty(0, len(layout.feature_names)), values.tally)
    moments = Moments.of(
        with_indicators(fitted_rows(values.numbers), places, [len(known) for known in levels.values()]),
        None if values.weights is None else fitted_rows(values.weights),
        fitted_rows(values.groups.codes) if values.groups else None,
        len(keys),
        has_gaps=filling,
    )
    return Summary(layout, {key: i for i, key in enumerate(keys)}, moments, values.tally)


def check_size(layout: Layout, n_groups: int = 1) -> None:
    """Refuse a model too large to hold, before its moments are allocated."""
    for column, levels in layout.levels.items():
        if len(levels) > MAX_LEVELS:
            raise UserError(
                f"Categorical column {column!r} has at least {len(levels):,} levels, and the limit is "
                f"{MAX_LEVELS}. Pool its rare levels in sql, or take it out of categorical_columns."
            )
    p = sum(length or 1 for length in layout.numbers.values()) + sum(map(len, layout.levels.values()))
    size = 8 * n_groups * p * p
    need = f"A fit would need about {MATRICES_IN_A_FIT * size / 1e9:,.1f} GB of memory."
    if p > MAX_FEATURES:
        raise UserError(
            f"There are {p:,} features, and the limit is {MAX_FEATURES:,}. {need} "
            "Name fewer in feature_columns, or slice the array in sql."
        )
    if n_groups > MAX_GROUPS or size > MAX_MOMENT_BYTES:
        most = min(MAX_GROUPS, MAX_MOMENT_BYTES // (8 * p * p))
        raise UserError(
            f"group_by {', '.join(layout.group_by)} makes at least {n_groups:,} groups, and with {p:,} features "
            f"the limit is {most:,}. {need} Use coarser groups or fewer features, or split the job in sql."
        )
