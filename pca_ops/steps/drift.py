"""The step of a drift check: a chunk's sums."""

from dataclasses import dataclass

import numpy as np

from pca_ops.core.drift import DriftSums
from pca_ops.execution.chunk import Chunk
from pca_ops.steps.layout import Fitted, Inputs
from pca_ops.steps.scores import Placed
from pca_ops.steps.tally import Tally


@dataclass
class DriftSummary:
    sums: DriftSums
    tally: Tally

    def merge(self, other: "DriftSummary") -> "DriftSummary":
        return DriftSummary(self.sums.merge(other.sums), self.tally.merge(other.tally))


def sum_for_drift(model: Fitted, inputs: Inputs, max_ratio: float, chunk: Chunk) -> DriftSummary:
    """Every feature is judged wherever it was measured, even in rows that a gap leaves unscored."""
    placed, everyone = Placed(model, inputs, chunk), np.ones(len(chunk), bool)
    weights = everyone.astype(float) if placed.weights is None else placed.weights
    scored = everyone if placed.scored is None else placed.scored
    return DriftSummary(
        DriftSums.of(model.components, placed.projections(estimate=True), weights, scored, max_ratio), placed.tally
    )
