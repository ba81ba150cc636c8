"""Whether the features share enough to be worth reducing: the Kaiser–Meyer–Olkin measure, and Bartlett's test."""

from typing import Any

import numpy as np

from pca_ops.core import Floats, divide
from pca_ops.core.moments import Moments
from pca_ops.core.spectrum import Spectrum

MAX_FEATURES = 200


def measures(moments: Moments, spectrum: Spectrum) -> dict[str, Any]:
    """For each group, without its constant features; NaN where the correlations are singular."""
    from scipy.special import chdtrc

    varies = spectrum.variance > 0
    kmo, chi2, p = np.full(len(varies), np.nan), np.full(len(varies), np.nan), varies.sum(axis=1)
    defined = (spectrum.rank == p) & (p > 1) & (varies.shape[1] <= MAX_FEATURES)
    if defined.any():
        identity, cross = np.eye(varies.shape[1]), moments.arrays()["cross"][defined]
        between = _normalised(cross, varies[defined]) * (1 - identity)
        partial = _normalised(np.linalg.inv(between + identity), varies[defined]) * (1 - identity)
        shared, own = (np.einsum("gij,gij->g", each, each) for each in (between, partial))
        kmo[defined] = np.where(shared > 0, divide(shared, shared + own), np.nan)
        chi2[defined] = -np.linalg.slogdet(between + identity)[1] * (moments.count - 1 - (2 * p + 5) / 6)[defined]
    return {"kmo": kmo, "bartlett_chi2": chi2, "bartlett_p": chdtrc(p * (p - 1) / 2, np.maximum(chi2, 0))}


def _normalised(matrices: np.ndarray, varies: np.ndarray) -> Floats:
    unit = divide(varies, np.sqrt(matrices.diagonal(0, 1, 2)))
    return matrices * unit[:, :, None] * unit[:, None, :]
