"""A whole fit, and what follows it, on a DataFrame with no database."""

from functools import reduce

import numpy as np
import pyarrow as pa

from pca_ops.core import drift
from pca_ops.core.decomposition import Settings
from pca_ops.execution.chunk import Chunk
from pca_ops.fitting import model as fitting
from pca_ops.fitting import passes
from pca_ops.steps.drift import sum_for_drift
from pca_ops.steps.layout import Inputs, Layout
from pca_ops.steps.scores import Placed


class Unfittable(Exception):
    """A job would refuse these rows before it came to the fit."""


class Fit:
    """Columns named id, seen and w are the key, the time and the weight. A matrix has its row numbers for keys."""

    def __init__(self, rows, *, group_by=(), categorical_columns=(), on_missing="skip", batch=8192, **settings):
        self._labels = [*group_by, *categorical_columns]
        names = [f"x{j}" for j in range(rows.shape[1])] if isinstance(rows, np.ndarray) else list(rows)
        numbers = dict.fromkeys(name for name in names if name not in ["id", "seen", "w", *self._labels])
        layout = Layout(numbers, {name: [] for name in categorical_columns}, list(group_by), judges_measured=True)
        roles = {"groups": group_by, "categories": categorical_columns, "weight": "w" if "w" in names else None}
        self.inputs = Inputs(layout=layout, keys=["id"], on_missing=on_missing, **roles)
        self.settings = Settings(**{"limits": "empirical"} | settings)
        chunks = [self._chunk(rows[first : first + batch], first) for first in range(0, len(rows), batch)]

        def fold(step):
            return reduce(lambda total, part: total.merge(part), map(step, chunks))

        self.studied = passes.study(fold, self.inputs, self.settings, "seen" if "seen" in names else None, None)
        if not fitting.usable_groups(self.studied.summary, fitting.Source()):
            raise Unfittable
        self.model = fitting.fit_model(self.studied.summary, self.studied, self.settings, fitting.Source()).model
        self.components = self.model.components

    def _chunk(self, rows, first=0):
        if isinstance(rows, np.ndarray):
            return Chunk(rows.T.astype(float), {"id": pa.array(np.arange(len(rows)) + first)})
        numbers = [*self.inputs.layout.numbers, *filter(None, [self.inputs.weight])]
        carried = {name: pa.array(rows[name].to_numpy()) for name in ["id", "seen", *self._labels] if name in rows}
        return Chunk(rows[numbers].to_numpy(float).T, carried)

    def figures(self, rows, *names):
        return Placed(self.model, self.inputs, self._chunk(rows)).collect(lambda p: [getattr(p, n) for n in names])

    def flags(self, rows):
        return self.figures(rows, "is_outlier")[0]

    def drift(self, rows, max_ratio=2.0):
        sums = sum_for_drift(self.model, self.inputs, max_ratio, self._chunk(rows)).sums
        return drift.assess(self.components, sums, max_ratio, 0.2)

    def findings(self, rows, max_ratio=2.0):
        return [(self.model.layout.feature_names[f.feature], f.test) for f in self.drift(rows, max_ratio).findings]
