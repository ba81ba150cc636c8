"""One complete row, scored with as few NumPy calls as can be: for a row, their overhead is all the cost."""

import numpy as np

from pca_ops.core import Floats, divide
from pca_ops.steps.layout import LARGEST_VALUE, Fitted


class RowScorer:
    """For a model without groups or categories. It gives what core.scoring does, and a test holds it to that."""

    def __init__(self, model: Fitted) -> None:
        c = model.components
        self._layout, self._marks = model.layout, frozenset(model.layout.missing_marks)
        self._mean, self._per_scale = c.mean[0], 1 / c.scale[0]
        self._weight, self._coefficient = c.score_weight[0], c.coefficient[0]
        self._per_eigenvalue = divide(np.ones(1), c.eigenvalue[0])
        self._t2_limit, self._spe_limit = c.t2_limit.item(), c.spe_limit.item()

    def __call__(self, row: Floats, statistics: bool) -> Floats | None:
        """A column of scores, then of T², SPE and the flag if asked. None where a value is missing or enormous."""
        if not _is_sound(row) or (self._marks and not self._marks.isdisjoint(row.ravel().tolist())):
            return None
        if self._layout.transforms and not _is_sound(row := self._layout.transformed(row)):
            return None
        z = (row[:, 0] - self._mean) * self._per_scale
        scores = z.dot(self._weight)
        if not statistics:
            return scores[:, None]
        unrotated = z.dot(self._coefficient)
        residual = z - self._coefficient.dot(unrotated)
        t2, spe = (unrotated * unrotated).dot(self._per_eigenvalue), residual.dot(residual)
        return np.concatenate([scores, [t2, spe, t2 > self._t2_limit or spe > self._spe_limit]])[:, None]


def _is_sound(row: Floats) -> bool:
    return bool(np.abs(row).max() < LARGEST_VALUE)
