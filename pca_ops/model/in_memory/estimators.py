"""scikit-learn's fitted estimators as components, and back, with the same scores."""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from pca_ops.core import Floats, divide, limits
from pca_ops.core.decomposition import Components, Settings
from pca_ops.spec import values
from pca_ops.spec.errors import ArgumentError, UserError, listing
from pca_ops.steps.layout import Fitted, Layout
from pca_ops.steps.summary import check_size

try:
    from sklearn.decomposition import PCA
    from sklearn.pipeline import Pipeline, make_pipeline
    from sklearn.preprocessing import FunctionTransformer, StandardScaler
except ModuleNotFoundError:
    raise UserError("Converting a model needs scikit-learn. Run: pip install 'pca-ops[sklearn]'") from None


def read(estimator: Any, features: Any, alpha: float) -> tuple[Layout, Components, Settings]:
    scaler, pca = _steps(estimator)
    layout = _layout(scaler or pca, features)
    n, (k, p) = int(pca.n_samples_), pca.components_.shape
    coefficient, explained = np.array(pca.components_.T, float), np.array(pca.explained_variance_, float)
    if not (k and explained[0] > 0 and np.allclose(coefficient.T @ coefficient, np.eye(k), atol=1e-3)):
        raise UserError("The PCA has no variance, or its components were edited and aren't orthonormal. Fit it again.")
    shift = np.array(scaler.mean_, float) if scaler and scaler.with_mean else np.zeros(p)
    scale = np.array(scaler.scale_, float) if scaler and scaler.with_std else np.ones(p)

    epsilon = float(np.finfo(pca.explained_variance_.dtype).eps)
    total = explained.sum() / float(pca.explained_variance_ratio_.sum())
    noise = 8 * epsilon * total
    # A component beyond the data's rank keeps its score, but would fill T² with rounding noise.
    eigenvalue = np.where((explained > noise) & (np.arange(k) < n - 1), explained, 0)
    resolved, rest = np.count_nonzero(eigenvalue), total - explained.sum()
    rest = rest if rest > noise and resolved == k < p else 0.0
    kept = np.square(coefficient) @ eigenvalue
    variance, allowances = _variance(scaler, scale, n, total), dict[str, Any]()
    if variance is None:
        variance, allowances = _estimated_variance(coefficient, kept, rest, explained[-1])

    arrays = allowances | {
        "n_rows": n,
        "n_components": k,
        "rank": min(n - 1, p) if rest else resolved,
        "t2_limit": limits.t2_limit(np.array([n], float), np.array([resolved]), alpha / 2 if rest else alpha)[0],
        "spe_limit": limits.spe_limit(_least_even(rest, explained[-1])[None], alpha / 2)[0],
        "mean": shift + scale * pca.mean_,
        "scale": scale,
        "variance": variance,
        "residual_variance": np.maximum(variance - kept, 0) * (rest > 0),
        "max_deviation": np.sqrt(variance * (n - 1)),  # the most that it can have been
        "typical_step": np.zeros(p),
        "eigenvalue": eigenvalue,
        "explained_variance": explained,
        "coefficient": coefficient,
        "loading": divide(coefficient * np.sqrt(eigenvalue), np.sqrt(variance)[:, None]).clip(-1, 1),
        "score_weight": coefficient / (np.maximum(np.sqrt(explained), epsilon) if pca.whiten else 1),
    }
    standardize = bool(scaler and scaler.with_std)
    return (
        layout,
        Components(**{name: np.asarray(array)[None] for name, array in arrays.items()}),
        Settings(n_components=k, standardize=standardize, whiten=bool(pca.whiten), alpha=alpha, limits="parametric"),
    )


def _steps(estimator: Any) -> tuple[Any, Any]:
    """The scaler, if any, and the PCA. A subclass may transform in its own way, so only these very types will do."""
    steps = [step for _, step in estimator.steps] if type(estimator) is Pipeline else [estimator]
    steps = [step for step in steps if step not in (None, "passthrough")]
    if [type(step) for step in steps] not in ([PCA], [StandardScaler, PCA]):
        raise UserError(
            f"from_sklearn takes a PCA, or a Pipeline of StandardScaler and PCA, not "
            f"{listing(type(step).__name__ for step in steps)}. Do any other step in sql, and pass the rest."
        )
    if not all(hasattr(step, "n_features_in_") for step in steps):
        raise UserError("The estimator isn't fitted. Call its fit first.")
    return steps[0] if len(steps) == 2 else None, steps[-1]


def _layout(first_step: Any, features: Any) -> Layout:
    own = [str(name) for name in getattr(first_step, "feature_names_in_", ())]
    try:
        if isinstance(features, Mapping):
            numbers = {values.text(name): length and values.count(1)(length) for name, length in features.items()}
        elif isinstance(features, Set):
            raise ValueError("a list, since their order matters")
        else:
            numbers = dict.fromkeys(own if values.is_blank(features) else values.names(features))
    except ValueError as expected:
        raise ArgumentError(f"features must be names, or map them to array lengths: expected {expected}.") from None
    if (count := sum(length or 1 for length in numbers.values())) != first_step.n_features_in_:
        raise UserError(
            f"The estimator was fitted on {first_step.n_features_in_} features, and features has {count} different "
            "names. Name the column of each, in the order of the fit, or an array column as {'name': its length}."
        )
    layout = Layout({name: length or None for name, length in numbers.items()}, judges_measured=True)
    check_size(layout)
    names = layout.feature_names
    if moved := [name for name, fitted in zip(names, own, strict=False) if name != fitted and name in own]:
        raise UserError(
            f"features has {listing(moved)} in other places than the fit had. "
            f"Give them as {listing(own)}, or not at all."
        )
    return layout


def _variance(scaler: Any, scale: Floats, n: int, total: float) -> Floats | None:
    """Each scaled feature's variance, where a scaler saw the same rows as the PCA. A PCA doesn't keep it."""
    if scaler is None or scaler.var_ is None:
        return None
    variance = scaler.var_ * n / (n - 1) / scale**2
    return variance if np.isclose(variance.sum(), total, rtol=1e-4, atol=0) else None


def _estimated_variance(coefficient: Floats, kept: Floats, rest: float, last: float) -> tuple[Floats, dict[str, Any]]:
    """The dropped variance shared out by how much of each feature the components leave, and drift allowances.

    A feature's true share lies between none and what the largest dropped eigenvalue could give it. The drift
    check is told that all of that range is usual, so that it never blames the rows for this estimate.
    """
    outside = np.maximum(1 - np.square(coefficient).sum(axis=1), 0)
    variance, largest = kept + rest * divide(outside, outside.sum()), min(rest, last)
    usual = {
        "usual_level": divide(kept + largest * outside, variance),
        "usual_relation": np.full(len(kept), largest * outside.sum() / rest if rest else 0),
        "usual_calm": 1 - np.sqrt(divide(kept, variance)),
        "usual_missing": np.zeros(len(kept)),
    }
    return variance, {name: figure[:, None] for name, figure in usual.items()}


def _least_even(total: float, largest: float) -> Floats:
    """A PCA keeps only the sum of the dropped eigenvalues. This split of it gives the widest limit for SPE."""
    whole, part = divmod(total, largest) if total else (0, 0.0)
    return np.array([largest] * int(whole) + [part])


def build(model: Fitted, settings: Settings) -> Any:
    layout, c = model.layout, model.components
    beyond = {
        "group_by": layout.group_by,
        "categorical_columns": layout.levels,
        "transforms": layout.transforms,
        "missing_values": layout.missing_values,
    }
    if used := [name for name, value in beyond.items() if value]:
        raise UserError(
            f"scikit-learn's PCA has nothing like {' and '.join(used)}, which this model uses. "
            "Serve it with Model.transform or export_sql."
        )
    n, (p, k), eigenvalue = int(c.n_rows[0]), c.coefficient[0].shape, c.eigenvalue[0]
    pca = _fitted(
        PCA(k, whiten=settings.whiten and not settings.rotation),
        components_=c.coefficient[0].T.copy(),
        explained_variance_=(eigenvalue if settings.rotation else c.explained_variance[0]).copy(),
        explained_variance_ratio_=eigenvalue / c.variance.sum(),
        singular_values_=np.sqrt(eigenvalue * (n - 1)),
        noise_variance_=float(c.residual_variance.sum()) / max(min(n, p) - k, 1),
        mean_=np.zeros(p) if settings.standardize else c.mean[0].copy(),
        n_components_=k,
        n_samples_=n,
        n_features_in_=p,
    )
    steps = [pca]
    if settings.standardize:
        spread = {"scale_": c.scale[0].copy(), "var_": (c.variance * c.scale**2)[0] * (n - 1) / n}
        steps.insert(
            0, _fitted(StandardScaler(), mean_=c.mean[0].copy(), **spread, n_samples_seen_=n, n_features_in_=p)
        )
    if settings.rotation:  # as a step of its own, since PCA's inverse needs orthonormal components
        turn = c.coefficient[0].T @ c.score_weight[0]
        both_ways = {"kw_args": {"b": turn}, "inv_kw_args": {"b": np.linalg.inv(turn)}}
        rotation = FunctionTransformer(np.dot, np.dot, feature_names_out="one-to-one", check_inverse=False, **both_ways)
        steps.append(rotation.fit(turn))
    if not any(layout.numbers.values()):  # so that a DataFrame in another order is refused, not misread
        steps[0].feature_names_in_ = np.array(layout.feature_names, object)
    return make_pipeline(*steps) if len(steps) > 1 else pca


def _fitted(estimator: Any, **attributes: Any) -> Any:
    vars(estimator).update(attributes)
    return estimator
