"""The core on a matrix of rows, with no database."""

from functools import reduce

import numpy as np

from pca_ops.core import scoring
from pca_ops.core.decomposition import Settings, decompose
from pca_ops.core.moments import Moments


def moments(rows, batch=None, weights=None):
    parts = [slice(first, first + (batch or len(rows))) for first in range(0, len(rows), batch or len(rows))]
    return reduce(
        Moments.merge,
        (
            Moments.of(rows[part].T, None if weights is None else weights[part], has_gaps=np.isnan(rows[part]).any())
            for part in parts
        ),
    )


def fit(rows, batch=None, weights=None, **settings):
    return decompose(moments(np.asarray(rows, float), batch, weights), Settings(**settings)).components


def project(model, rows):
    return next(scoring.project(model, np.asarray(rows, float).T, None, has_gaps=True))


def scores(model, rows):
    return project(model, rows).scores[0].T
