"""What differs between the version shown and its rival, feature by feature."""

from dataclasses import dataclass

import numpy as np

from pca_ops.core import divide
from pca_ops.lifecycle.changes import in_common, what_moved
from pca_ops.model import Model

MAX_FEATURES = 10


@dataclass(frozen=True)
class Move:
    """Each pair is the rival's figure, then this version's."""

    feature: str
    group: str
    means: tuple[float, float]
    deviations: tuple[float, float]
    shift: float  # in the rival's standard deviations


@dataclass(frozen=True)
class Changes:
    sentences: list[str]
    moves: list[Move]  # the largest, each in the group where it is


def between(model: Model, rival: Model) -> Changes:
    if not (shared := in_common(model, rival)):
        return Changes(what_moved(model, rival), [])
    now, before = shared
    shift = divide(now.mean - before.mean, before.deviation)
    stretch = divide(np.abs(now.deviation - before.deviation), np.maximum(now.deviation, before.deviation))
    size = np.maximum(np.abs(shift), stretch)
    features = np.argsort(-size.max(axis=0), kind="stable")[:MAX_FEATURES]
    moves = [
        Move(
            now.features[j],
            now.groups[g],
            (before.mean[g, j], now.mean[g, j]),
            (before.deviation[g, j], now.deviation[g, j]),
            shift[g, j],
        )
        for g, j in zip(size.argmax(axis=0)[features], features, strict=True)
    ]
    return Changes(what_moved(model, rival), moves)
