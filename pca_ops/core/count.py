"""How many components to keep."""

import math

import numpy as np

from pca_ops.core import Floats, Ints, divide
from pca_ops.core.spectrum import EPSILON, Spectrum

DRAWS = (20, 300)  # the fewest and the most, in parallel analysis
SIMULATION_BUDGET = 3e8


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


def by_parallel_analysis(spectrum: Spectrum, n_rows: Floats, *, standardize: bool) -> Ints:
    """Horn's rule: the leading components that beat those of uncorrelated features 19 times in 20; at least one."""
    counts: list[int] = []
    known: dict[object, Floats] = {}
    for values, variance, n in zip(spectrum.values, spectrum.variance, n_rows, strict=True):
        variance = variance[variance > 0]
        # Among many groups, those of nearly one size share a simulation.
        n = n if len(n_rows) == 1 or n < 20 else float(f"{n:.2g}")
        key = (n, len(variance)) if standardize else len(counts)
        if key not in known:
            known[key] = _by_chance(int(n), variance, standardize, 1 if standardize else len(n_rows))
        beats = values[: len(known[key])] > known[key][: len(values)]
        counts.append(max(int(np.cumprod(beats).sum()), 1))
    return np.array(counts)


def _by_chance(n: int, variance: Floats, standardize: bool, n_simulations: int) -> Floats:
    """The 95th percentile of each eigenvalue. Bartlett's factor of a Wishart matrix stands in for the rows."""
    p, random = len(variance), np.random.default_rng(0)
    rank, found = min(n - 1, p), []
    # The more features, the less their eigenvalues vary between draws.
    for _ in range(int(np.clip(SIMULATION_BUDGET / (n_simulations * p * rank**2), *DRAWS))):
        factor = np.tril(random.normal(size=(p, rank)))
        np.fill_diagonal(factor, np.sqrt(random.chisquare(n - 1 - np.arange(rank))))
        factor *= (np.sqrt(variance) / (np.linalg.norm(factor, axis=1) if standardize else np.sqrt(n - 1)))[:, None]
        found.append(np.linalg.eigvalsh(factor.T @ factor)[::-1])
    return np.quantile(found, 0.95, axis=0)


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
