"""How many components to keep."""

import math

import numpy as np

from pca_ops.core import Floats, Ints, divide
from pca_ops.core.spectrum import EPSILON, Spectrum


def by_share(spectrum: Spectrum, share: float) -> Ints:
    """The fewest components that reach this share of the variance."""
    if share == 1:
        return spectrum.rank
    reached = divide(spectrum.values.cumsum(axis=1), spectrum.values.sum(axis=1, keepdims=True))
    return (reached < share - 1e-12).sum(axis=1) + 1


def by_kaiser(spectrum: Spectrum, *, standardize: bool) -> Ints:
    """The components that carry more variance than the average feature, and at least one."""
    variance = spectrum.variance
    average = 1.0 if standardize else divide(variance.sum(axis=1), (variance > 0).sum(axis=1))[:, None]
    return np.maximum((spectrum.values > average * (1 + 1e-12)).sum(axis=1), 1)


def by_minka(spectrum: Spectrum, n_rows: Floats) -> Ints:
    """The count of highest evidence in Minka's "Automatic choice of dimensionality for PCA" (2000).

    Constant features are left out, so that adding one changes nothing.
    """
    sizes = (spectrum.variance > 0).sum(axis=1)
    return np.array([_most_evident(v[:p], n) for v, p, n in zip(spectrum.values, sizes, n_rows, strict=True)])


def _most_evident(values: Floats, n: float) -> int:
    p = len(values)
    top = min(p - 1, int(np.count_nonzero(values)))
    if top < 2:
        return 1
    k = np.arange(1, top + 1)
    kept = values[:top]
    noise = np.maximum(values[::-1].cumsum()[::-1][k] / (p - k), EPSILON * kept[-1])
    halves = (p - k + 1) / 2
    prior = np.cumsum([math.lgamma(h) for h in halves] - halves * math.log(math.pi) - math.log(2))
    likelihood = -n / 2 * (np.log(kept).cumsum() + (p - k) * np.log(noise))
    parameters = p * k - k * (k + 1) / 2

    # log|A| sums over the pairs i < j with i kept. Running sums share the terms between counts.
    before, after = np.triu(np.ones((top, p), bool), 1), np.tril(np.ones((top, top), bool))

    def row_logs(terms: Floats, where: np.ndarray) -> Floats:
        return np.log(np.maximum(terms, np.finfo(float).tiny), out=np.zeros(terms.shape), where=where).sum(axis=1)

    gaps = row_logs(kept[:, None] - values, before).cumsum()
    among_kept = row_logs(1 / kept[:, None] - 1 / kept, np.tril(after, -1)).cumsum()
    to_noise = (p - k) * row_logs(1 / noise[:, None] - 1 / kept, after)
    log_det = gaps + among_kept + to_noise + parameters * math.log(n)

    evidence = prior + likelihood + (parameters + k) / 2 * math.log(2 * math.pi) - log_det / 2 - k / 2 * math.log(n)
    return int(evidence.argmax()) + 1
