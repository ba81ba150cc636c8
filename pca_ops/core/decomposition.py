"""From moments to fitted components: count, signs, rotation, whitening and limits."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pca_ops.core import Bools, Floats, Ints, count, divide, limits
from pca_ops.core.moments import Moments
from pca_ops.core.rotation import varimax
from pca_ops.core.spectrum import Spectrum, spectrum_of
from pca_ops.errors import UserError

DEFAULT_SHARE = 0.95
SIGN_TIE = 1e-8
EIGENVALUE_TIE = 1e-6


@dataclass(frozen=True, kw_only=True)
class Settings:
    n_components: int | str | None = None
    explained_variance: float | None = None
    standardize: bool = True
    whiten: bool = False
    rotation: str | None = None
    alpha: float = 0.01
    limits: str = "parametric"
    robust: bool = False


def _over(axes: str, **default: Any) -> Any:
    """An array over g: groups, p: features, k: components, s: spans of rows."""
    return field(metadata={"axes": axes}, **default)


@dataclass(frozen=True, kw_only=True)
class Components:
    """A fitted model, with its fields named as in the registry. Components a group doesn't keep are 0.

    A field that may be None is None in a version from registry format 1 or from scikit-learn.
    """

    n_rows: Ints = _over("g")
    n_components: Ints = _over("g")
    rank: Ints = _over("g")
    t2_limit: Floats = _over("g")
    spe_limit: Floats = _over("g")  # NaN where SPE says nothing, as when every component is kept
    fitted_t2_limit: Floats | None = _over("g", default=None)  # for the rows that the fit saw
    fitted_spe_limit: Floats | None = _over("g", default=None)
    held_out_rows: Ints | None = _over("g", default=None)  # behind the limits; 0 where formulas set them
    held_out_ratio: Floats | None = _over("g", default=None)  # how much further out fresh rows lie than fitted ones

    mean: Floats = _over("gp")
    scale: Floats = _over("gp")
    missing_share: Floats | None = _over("gp", default=None)
    # In scaled units.
    variance: Floats = _over("gp")
    residual_variance: Floats = _over("gp")
    max_deviation: Floats = _over("gp")
    typical_step: Floats = _over("gp")

    eigenvalue: Floats = _over("gk")
    explained_variance: Floats = _over("gk")
    coefficient: Floats = _over("gpk")
    loading: Floats = _over("gpk")
    score_weight: Floats = _over("gpk")

    # The most that each drift figure reached in a stretch of the fitted rows: see core.baseline.
    usual_level: Floats | None = _over("gps", default=None)
    usual_relation: Floats | None = _over("gps", default=None)
    usual_calm: Floats | None = _over("gps", default=None)
    usual_missing: Floats | None = _over("gps", default=None)

    @property
    def explained_variance_ratio(self) -> Floats:
        return self.explained_variance / self.variance.sum(axis=1, keepdims=True)

    @property
    def communality(self) -> Floats:
        return np.square(self.loading).sum(axis=2)

    @property
    def kept(self) -> Bools:
        return np.arange(self.eigenvalue.shape[1]) < self.n_components[:, None]


@dataclass(frozen=True)
class Reference:
    """The current version in a refit's groups and features; 0 wherever it has nothing."""

    n_components: Ints
    coefficient: Floats
    loading: Floats


@dataclass(frozen=True)
class Decomposition:
    components: Components
    similarity: float | None  # the lowest cosine between a component and its reference
    tied_groups: Ints  # where a kept eigenvalue nearly equals the next


def fittable(moments: Moments) -> Bools:
    """The groups with two rows, a value of every feature, and some variance."""
    low, high = moments.low, moments.high
    return (moments.count >= 2) & (low <= high).all(axis=1) & (low < high).any(axis=1)


def decompose(
    moments: Moments,
    settings: Settings,
    *,
    is_level: Bools | None = None,
    reference: Reference | None = None,
    cap_at_rank: bool = False,
) -> Decomposition:
    """Fit every group; all must be `fittable`."""
    if is_level is None:
        is_level = np.zeros(moments.mean.shape[1], bool)
    spectrum = spectrum_of(moments, standardize=settings.standardize, is_level=is_level)
    k = _count(spectrum, moments.count, settings, reference, cap_at_rank)
    is_kept = np.arange(spectrum.values.shape[1]) < k[:, None]
    width = int(k.max())
    eigenvalue, dropped = (spectrum.values * is_kept)[:, :width], spectrum.values * ~is_kept
    sd, root = np.sqrt(spectrum.variance)[:, :, None], np.sqrt(eigenvalue)[:, None, :]

    coefficient = spectrum.vectors[:, :, :width] * is_kept[:, None, :width]
    signs, similarity = _orient(coefficient, reference.coefficient if reference else None)
    coefficient = coefficient * signs + 0.0  # no negative zeros in the tables
    pattern, unit_weight, explained = coefficient * root, divide(coefficient, root), eigenvalue
    if settings.rotation:
        turn = varimax(pattern, k)
        signs, similarity = _orient(divide(pattern @ turn, sd), reference.loading if reference else None)
        pattern, unit_weight = pattern @ turn * signs, unit_weight @ turn * signs
        explained = np.square(pattern).sum(axis=1)
    score_weight = unit_weight * np.sqrt(explained)[:, None, :] if settings.rotation else coefficient

    components = Components(
        n_rows=moments.count.astype(np.int64),
        n_components=k,
        rank=spectrum.rank,
        t2_limit=limits.t2_limit(moments.count, k, settings.alpha),
        spe_limit=limits.spe_limit(dropped, settings.alpha),
        mean=spectrum.mean,
        scale=spectrum.scale,
        variance=spectrum.variance,
        residual_variance=np.einsum("gpk,gpk,gk->gp", spectrum.vectors, spectrum.vectors, dropped),
        max_deviation=np.maximum(moments.high - spectrum.mean, spectrum.mean - moments.low) / spectrum.scale,
        typical_step=moments.step / spectrum.scale,
        eigenvalue=eigenvalue,
        explained_variance=explained,
        coefficient=coefficient,
        loading=divide(pattern, sd),
        score_weight=unit_weight if settings.whiten else score_weight,
    )
    tied = is_kept[:, :-1] & (spectrum.values[:, 1:] > spectrum.values[:, :-1] * (1 - EIGENVALUE_TIE))
    return Decomposition(components, similarity, np.flatnonzero(tied.any(axis=1)))


def _count(
    spectrum: Spectrum, n_rows: Floats, settings: Settings, reference: Reference | None, cap_at_rank: bool
) -> Ints:
    asked, origin = settings.n_components, f"n_components={settings.n_components}"
    wanted = count.by_share(spectrum, settings.explained_variance or DEFAULT_SHARE)
    if asked == "kaiser":
        wanted = count.by_kaiser(spectrum, standardize=settings.standardize)
    elif asked == "mle":
        n_features = int((spectrum.variance[0] > 0).sum())
        if not cap_at_rank and n_rows[0] < n_features:
            raise UserError(
                f"n_components='mle' needs at least as many rows as features, and there are {n_rows[0]:.0f} "
                f"rows and {n_features} features. Give a count or explained_variance."
            )
        wanted = count.by_minka(spectrum, n_rows)
    elif isinstance(asked, int):
        wanted = np.full(len(n_rows), asked)
    elif reference and settings.explained_variance is None:
        wanted = np.where(reference.n_components > 0, reference.n_components, wanted)
        origin = f"The current version's count of {wanted[0]} components"
    else:
        origin = f"The count of {wanted[0]} components that explained_variance asks for"

    rank, resolved = spectrum.rank[0], spectrum.resolved[0]
    if not cap_at_rank and wanted[0] > rank:
        raise UserError(
            f"{origin} is more than the data's rank of {rank} ({n_rows[0]:,.0f} rows, "
            f"{spectrum.mean.shape[1]} features). Constant features, and those that are sums of others, "
            f"add nothing to the rank. Set n_components to {rank} or fewer."
        )
    if not cap_at_rank and wanted[0] > resolved:
        raise UserError(
            f"{origin} is too many: without standardising, the variance of component {resolved + 1} is lost "
            f"in the rounding of much larger features. Turn standardize on, or set n_components to {resolved}."
        )
    return np.minimum(wanted, spectrum.resolved)


def _orient(vectors: Floats, reference: Floats | None) -> tuple[Floats, float | None]:
    """The signs that point each column the way of its reference, else make its largest entry positive."""
    size = np.abs(vectors)
    largest = (size >= size.max(axis=1, keepdims=True) - SIGN_TIE).argmax(axis=1, keepdims=True)
    signs = np.where(np.take_along_axis(vectors, largest, axis=1) < 0, -1.0, 1.0)
    if reference is None:
        return signs, None
    width = min(vectors.shape[2], reference.shape[2])
    ours, theirs = vectors[:, :, :width], reference[:, :, :width]
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    cosine = divide((ours * theirs).sum(axis=1), lengths)
    signs[:, 0, :width] = np.where(np.abs(cosine) > SIGN_TIE, np.sign(cosine), signs[:, 0, :width])
    return signs, min(1.0, float(np.abs(cosine)[lengths > 0].min())) if lengths.any() else None
