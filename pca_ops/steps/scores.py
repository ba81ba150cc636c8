"""The steps that apply a fitted model: scores and reconstruction."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pca_ops.core import Bools, scoring
from pca_ops.core.transforms import undo
from pca_ops.execution.chunk import Chunk, bitmap, nullable
from pca_ops.spec.errors import UserError
from pca_ops.steps.labels import NULL_LABEL
from pca_ops.steps.layout import Fitted, Inputs, with_indicators
from pca_ops.steps.tally import Tally, by_name

# In order of precedence, as a row has one note.
NOTES = ("missing", "no_model", "unseen_level", "imputed")
FAR = 4.0  # deviations


class Placed:
    """A chunk's rows, each matched to its group's model and its levels."""

    def __init__(self, model: Fitted, inputs: Inputs, chunk: Chunk) -> None:
        values = inputs.read(chunk, model.layout)
        self.model, self.weights, self.n_rows = model, values.weights, len(chunk)
        self.tally = tally = values.tally
        self.codes = values.groups.places_in(model.group_index) if values.groups else None
        levels = list(model.layout.levels.values())
        places = [
            labels.places_in({level: i for i, level in enumerate(known)})
            for labels, known in zip(values.categories, levels, strict=True)
        ]
        self.matrix = with_indicators(values.numbers, places, [len(known) for known in levels])

        self.has_gaps = values.gaps is not None
        self._estimate = inputs.on_missing == "estimate" or (inputs.fills and model.layout.judges_measured)
        self._scores_by_mean = inputs.on_missing == "mean"
        nowhere = np.zeros(self.n_rows, bool)
        gaps = nowhere if values.gaps is None else values.gaps
        missing, filled = (nowhere, gaps) if inputs.fills else (gaps, nowhere)
        no_model = nowhere if self.codes is None else (self.codes < 0) & ~missing
        scored = ~(missing | no_model)
        unseen = reduce(np.logical_or, (place < 0 for place in places), nowhere) & scored
        self._noted = [missing, no_model, unseen, filled & scored]
        n_missing, tally.without_model, tally.unseen_level, tally.imputed = (
            int(np.count_nonzero(r)) for r in self._noted
        )
        if values.groups and tally.without_model:
            tally.unknown_groups = by_name(values.groups.values, np.bincount(values.groups.codes[no_model]))
        tally.unscored = n_missing + tally.without_model
        self.scored: Bools | None = scored if tally.unscored else None

    def projections(self, *, estimate: bool = False) -> Iterator[scoring.Projection]:
        """`estimate` fills gaps so even in the rows that go unscored."""
        return scoring.project(
            self.model.components,
            self.matrix,
            self.codes,
            has_gaps=self.has_gaps,
            estimate=estimate or self._estimate,
            scores_by_mean=self._scores_by_mean,
        )

    def collect(self, figures: Callable[[scoring.Projection], list[NDArray]]) -> list[NDArray]:
        """Figures for every row; those of a row that isn't `scored` mean nothing."""
        if found := scoring.collect(self.projections(), figures, self.n_rows):
            return found
        # No row has a model. One stand-in row gives the figures their shapes.
        stand_in = np.zeros((len(self.matrix), 1))
        shaped = scoring.collect(scoring.project(self.model.components, stand_in, None, has_gaps=False), figures, 1)
        return [np.repeat(figure, self.n_rows, axis=-1) for figure in shaped]

    def note_places(self) -> NDArray:
        """Each row's place in NOTES, or -1."""
        return np.select(self._noted, np.arange(len(NOTES), dtype=np.int8), -1)

    def note_column(self) -> pa.Array:
        noted = any(rows.any() for rows in self._noted)
        return pick(NOTES, self.note_places()) if noted else pa.nulls(self.n_rows, pa.string())


def pick(names: Sequence[str], places: NDArray) -> pa.Array:
    """The name at each place, and NULL at -1."""
    return pa.array(names, pa.string()).take(nullable(places, places >= 0))


def _lists(rows: NDArray, valid: Bools | None) -> pa.Array:
    """(length, rows) as one list for each row."""
    length, n_rows = rows.shape
    return pa.Array.from_buffers(
        pa.list_(pa.float64(), length), n_rows, [bitmap(valid)], children=[nullable(rows.T.ravel())]
    )


@dataclass(frozen=True)
class Outputs:
    """A step that gives one row of columns for each row read."""

    model: Fitted
    inputs: Inputs
    carried: Sequence[str] = ()  # copied from the chunk

    def __call__(self, chunk: Chunk) -> tuple[pa.RecordBatch, Tally]:
        for key in self.inputs.keys:
            if chunk.columns[key].null_count:
                raise UserError(
                    f"Key column {key!r} is NULL in some rows, so their results couldn't be matched to them. "
                    "Fill it in, filter those rows out in sql, or name other key_columns."
                )
        placed = Placed(self.model, self.inputs, chunk)
        if self.inputs.keys and pa.types.is_integer((first := chunk.columns[self.inputs.keys[0]]).type):
            placed.tally.note_keys(first.to_numpy())
        columns = {name: chunk.columns[name] for name in self.carried} | self.compute(placed)
        return pa.RecordBatch.from_pydict({**columns, "pca_note": placed.note_column()}), placed.tally

    def compute(self, placed: Placed) -> dict[str, pa.Array]:
        raise NotImplementedError


@dataclass(frozen=True)
class Scores(Outputs):
    top_contributors: int = 0
    as_array: bool = False

    def compute(self, placed: Placed) -> dict[str, pa.Array]:
        top, valid = self.top_contributors, placed.scored
        scores, t2, spe, is_outlier, *named = placed.collect(
            lambda p: [p.scores, p.t2, p.spe, p.is_outlier, *([p.contributors(top)] if top else [])]
        )
        placed.tally.outliers = int((is_outlier if valid is None else is_outlier & valid).sum())
        if 2 * placed.tally.outliers > placed.n_rows:
            far = (
                np.count_nonzero(np.square(p.z) > FAR**2 * p.model.variance[p.block.groups, :, None], axis=(0, 2))
                for p in placed.projections()
            )
            placed.tally.far_by_feature = by_name(self.model.layout.feature_names, np.sum([*far], axis=0))
        columns = {"scores": _lists(scores, valid)} if self.as_array else _score_columns(placed, scores)
        statistics = {"hotelling_t2": t2, "spe": spe, "is_outlier": is_outlier}
        columns |= {name: nullable(values, valid) for name, values in statistics.items()}
        for i, places in enumerate(named[0] if top else []):
            places = places if valid is None else np.where(valid, places, -1)
            columns[f"top_feature_{i + 1}"] = pick(self.model.layout.feature_names, places)
        return columns


def _score_columns(placed: Placed, scores: NDArray) -> dict[str, pa.Array]:
    """One for each component, NULL beyond those that a row's group keeps."""
    counts, valid = placed.model.components.n_components, placed.scored
    named = zip(placed.model.layout.score_names(len(scores)), scores, strict=True)
    if placed.codes is None or counts.min() == counts.max():
        return {name: nullable(values, valid) for name, values in named}
    kept = counts[placed.codes] * (1 if valid is None else valid)
    return {name: nullable(values, kept > i) for i, (name, values) in enumerate(named)}


@dataclass(frozen=True)
class Reconstruction(Outputs):
    def compute(self, placed: Placed) -> dict[str, pa.Array]:
        (features,) = placed.collect(lambda p: [p.reconstruction])
        return feature_columns(self.model, features, placed.scored)


def feature_columns(model: Fitted, features: NDArray, valid: Bools | None) -> dict[str, pa.Array]:
    """A feature matrix as the columns that it came from. A category takes its most strongly indicated level."""
    columns, first, features = {}, 0, model.layout.transformed(features, undo)
    for name, length in model.layout.numbers.items():
        rows = features[first : first + (length or 1)]
        is_real = valid
        if model.layout.transforms:  # some values are no transform of any
            is_real = np.asarray(np.isfinite(rows).all(axis=0) & (True if valid is None else valid))
        columns[name] = nullable(rows[0], is_real) if length is None else _lists(rows, is_real)
        first += len(rows)
    for name, levels in model.layout.levels.items():
        best = features[first : first + len(levels)].argmax(axis=0)
        is_value = np.array([level != NULL_LABEL for level in levels])[best]
        columns[name] = pick(levels, np.where(is_value if valid is None else is_value & valid, best, -1))
        first += len(levels)
    return columns
