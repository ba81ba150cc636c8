"""A stored model version, and its use on data in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from pca_ops.chunk import Chunk, Numbers, chunk_of
from pca_ops.core import Floats, scoring
from pca_ops.core.blocks import BLOCK_VALUES, blocks
from pca_ops.core.decomposition import Settings
from pca_ops.errors import UserError, suggestion
from pca_ops.names import match
from pca_ops.spec.arguments import Window
from pca_ops.steps.layout import Fitted, Inputs, Labels
from pca_ops.steps.scores import Placed, Scores, feature_columns, score_columns

TOP_LOADINGS = 5


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Model(Fitted):
    """One version of a model. `components` holds its arrays, each with a leading group axis."""

    name: str
    version: int
    created_at: datetime
    settings: Settings
    on_missing: str
    key_columns: list[str]
    weight_column: str | None
    source: str  # the table, or the query without its text values
    window: Window | None
    chosen_under: str | None  # a digest of the arguments under which the features were chosen automatically

    def __repr__(self) -> str:
        return f"<Model {self.name!r} v{self.version}: {len(self.features)} features, {self.n_components} components>"

    @property
    def features(self) -> list[str]:
        return self.layout.feature_names

    @property
    def n_components(self) -> int:
        """With groups, the most that any keeps."""
        return int(self.components.n_components.max())

    @property
    def explained_variance_ratio(self) -> float:
        """The share of the variance that is kept. With groups, its average over their rows."""
        kept = self.components.explained_variance_ratio.sum(axis=1)
        return min(1.0, float(np.average(kept, weights=self.components.n_rows)))

    def transform(self, data: Any, *, statistics: bool = False) -> Any:
        """The scores of a pandas DataFrame, an Arrow table or a NumPy matrix, as the same kind.

        A table's features are found by name; a matrix has them in the order of `features`. A row that can't
        be scored gets NULL or NaN. `statistics` adds hotelling_t2, spe and is_outlier, and to a table, pca_note.
        """
        layout = self.layout
        inputs = Inputs(
            layout=layout, groups=layout.group_by, categories=list(layout.levels), on_missing=self.on_missing
        )

        def scored(chunk: Chunk) -> pa.RecordBatch:
            if statistics:
                return Scores(self, inputs)(chunk)[0]
            placed = Placed(self, inputs, chunk)
            return pa.RecordBatch.from_pydict(score_columns(placed, *placed.collect(lambda p: [p.scores])))

        if _is_table(data):
            numbers = [Numbers(name, _column(data, name), length) for name, length in layout.numbers.items()]
            labels = {name: _column(data, name) for name in [*layout.group_by, *layout.levels]}
            chunks = (
                chunk_of([n._replace(values=n.values[rows]) for n in numbers], {k: v[rows] for k, v in labels.items()})
                for rows in self._slices(len(data))
            )
            return _like(data, pa.Table.from_batches(map(scored, chunks)))
        matrix = self._matrix(data, len(self.features), "features")
        out = np.empty((len(matrix), self.n_components + 3 * statistics))
        for rows in self._slices(len(matrix)):
            placed = Placed(self, inputs, Chunk(matrix[rows].T, {}))
            figures = placed.collect(lambda p: [p.scores, p.t2, p.spe, p.is_outlier] if statistics else [p.scores])
            out[rows] = np.vstack(figures).T
            if placed.scored is not None:
                out[rows][~placed.scored] = np.nan
        return out

    def inverse_transform(self, scores: Any) -> Any:
        """The features rebuilt from scores, in their own units, as the same kind.

        A table has pc_1, pc_2 and so on, and the group columns of a model with groups.
        """
        k, codes = self.n_components, None
        if _is_table(scores):
            matrix = chunk_of([Numbers(f"pc_{i + 1}", _column(scores, f"pc_{i + 1}")) for i in range(k)], {}).numbers
            if self.layout.group_by:
                codes = Labels.of([_column(scores, c) for c in self.layout.group_by]).places_in(self.group_index)
        else:
            matrix = self._matrix(scores, k, "components").T
        components, weights = self.components, scoring.inverse_weights(self.components)
        features = np.full((len(self.features), matrix.shape[1]), np.nan)
        for block in blocks(codes, features.shape):
            at = block.groups
            z = weights[at] @ np.where(components.kept[at, :, None], block.gather(matrix), 0)
            block.scatter(z * components.scale[at, :, None] + components.mean[at, :, None], features)
        if not _is_table(scores):
            return features.T
        return _like(scores, pa.table(feature_columns(self, features, ~np.isnan(features).any(axis=0))))

    def describe(self) -> dict[str, Any]:
        """The model as plain values: its settings, and for each group its variance table and top loadings."""
        c, ratios = self.components, self.components.explained_variance_ratio
        strongest = np.argsort(-np.abs(c.loading), axis=1, kind="stable")[:, :TOP_LOADINGS]

        def component(g: int, i: int) -> dict[str, Any]:
            return {
                "component": i + 1,
                "explained_variance": float(c.explained_variance[g, i]),
                "explained_variance_ratio": float(ratios[g, i]),
                "cumulative_ratio": float(ratios[g, : i + 1].sum()),
                "top_loadings": {self.features[j]: float(c.loading[g, j, i]) for j in strongest[g, :, i]},
            }

        groups = [
            {
                "group_key": key,
                "n_rows": int(c.n_rows[g]),
                "t2_limit": float(c.t2_limit[g]),
                "spe_limit": None if np.isnan(c.spe_limit[g]) else float(c.spe_limit[g]),
                "components": [component(g, i) for i in range(c.n_components[g])],
            }
            for g, key in enumerate(self.group_keys)
        ]
        return {
            "model_name": self.name,
            "model_version": self.version,
            "created_at": self.created_at.isoformat(),
            "source": self.source,
            "window": str(self.window) if self.window else None,
            "n_components": self.n_components,
            "explained_variance_ratio": self.explained_variance_ratio,
            "settings": asdict(self.settings) | {"on_missing": self.on_missing},
            "features": self.features,
            "groups": groups,
        }

    def _slices(self, n_rows: int) -> Iterator[slice]:
        step = 65_536 if self.layout.group_by else max(512, 2 * BLOCK_VALUES // len(self.features))
        return (slice(first, first + step) for first in range(0, max(n_rows, 1), step))

    def _matrix(self, data: Any, width: int, what: str) -> Floats:
        if self.layout.group_by or self.layout.levels:
            raise UserError(
                "A matrix can't hold this model's groups or categories. Pass a DataFrame or an Arrow table."
            )
        try:
            matrix = np.asarray(data, float)
        except (TypeError, ValueError) as error:
            raise UserError(f"Pass a DataFrame, an Arrow table or a matrix of numbers: {error}.") from None
        if matrix.ndim != 2 or matrix.shape[1] != width:
            raise UserError(f"The matrix has the shape {matrix.shape}. It needs a column for each of {width} {what}.")
        return matrix


def _is_table(data: Any) -> bool:
    return isinstance(data, pa.Table | pa.RecordBatch) or hasattr(data, "iloc")


def _column(table: Any, name: str) -> pa.Array:
    is_arrow = isinstance(table, pa.Table | pa.RecordBatch)
    names: Sequence[str] = table.column_names if is_arrow else [str(label) for label in table.columns]
    if (found := match(name, names, "The data")) is None:
        raise UserError(f"The data has no column {name!r}, which the model needs. {suggestion(name, names)}")
    array = table[found] if is_arrow else pa.array(table.iloc[:, names.index(found)])
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _like(original: Any, table: pa.Table) -> Any:
    if isinstance(original, pa.Table):
        return table
    if isinstance(original, pa.RecordBatch):
        return pa.RecordBatch.from_pydict({name: table[name].combine_chunks() for name in table.column_names})
    return table.to_pandas().set_axis(original.index)
