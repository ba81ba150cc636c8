"""From a source's rows to a fitted model."""

import logging
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np

from pca_ops.core import Bools, limits
from pca_ops.core.decomposition import Decomposition, Reference, Settings, decompose, fittable
from pca_ops.errors import UserError, listing
from pca_ops.jobs.plan import Plan
from pca_ops.jobs.rolling import Rolled, roll
from pca_ops.jobs.session import Session
from pca_ops.model import Model
from pca_ops.spec.arguments import Fitting
from pca_ops.steps.scores import count_digits, fitted_statistics
from pca_ops.steps.summary import Summary, summarise
from pca_ops.steps.tally import Tally
from pca_ops.warehouse.rows import Rows

log = logging.getLogger("pca_ops")

SIMILAR_ENOUGH = 0.9
ROWS_PER_FEATURE = 10


@dataclass(frozen=True)
class Read:
    plan: Plan
    rows: Rows
    summary: Summary


@dataclass(frozen=True)
class Fit:
    model: Model
    for_own_rows: Model  # scores the rows that it was fitted on
    similarity: float | None  # to the current version
    rolled: Rolled | None
    tally: Tally

    def figures(self) -> dict[str, Any]:
        """What a result says of the fit, whichever version then scores."""
        return {
            "min_component_similarity": self.similarity,
            "windows_used": self.rolled and len(self.rolled.used),
            "window_gaps": self.rolled and self.rolled.gaps,
        }


def model_figures(model: Model) -> dict[str, Any]:
    return {
        "model_version": model.version,
        "n_components": model.n_components,
        "n_features": len(model.features),
        "n_groups": len(model.group_keys) if model.layout.group_by else None,
        "explained_variance_ratio": model.explained_variance_ratio,
    }


def read_for_fit(session: Session, spec: Fitting, plan: Plan, *, reread: bool) -> Read:
    """Summarise the source, before any lock is taken. With `reread`, the rows can be scored afterwards."""
    limits.preload()
    rows = plan.rows(session, reread=reread or spec.limits == "empirical")
    summary = rows.fold(partial(summarise, plan.inputs))
    plan.check_missing(summary.tally)
    return Read(plan, rows, summary)


def fit_model(session: Session, spec: Fitting, read: Read, current: Model | None, version: int) -> Fit:
    """Call it under the model's lock, so that it builds on what every earlier job committed."""
    plan, rows, summary = read.plan, read.rows, read.summary
    tally, rolled = summary.tally, None
    _check_same_features(plan, current)
    if spec.rolling_windows and spec.window:
        rolled = roll(session, plan, spec.window, summary, spec.rolling_windows)
        summary = rolled.summary

    layout, usable = summary.layout, _usable_groups(plan, summary)
    keys = sorted(key for key, place in summary.groups.items() if usable[place])
    if left_out := sorted(tally.rows_by_group.keys() - set(keys)):
        log.warning("These groups have too few rows, or no variance, and get no model: %s", listing(left_out))
        skipped = tally.incomplete_by_group if plan.inputs.on_missing == "skip" else dict.fromkeys(left_out, 0)
        tally.without_model = sum(tally.rows_by_group[key] - skipped[key] for key in left_out)
        tally.unscored += tally.without_model
    only_an_array = len(layout.columns) == 1 and any(layout.numbers.values())
    settings = Settings(**{f.name: getattr(spec, f.name) for f in fields(Settings)})
    settings = replace(settings, standardize=not only_an_array if spec.standardize is None else spec.standardize)
    # A slice, where there is one group, spares a copy of a matrix that may fill gigabytes.
    places = np.array([summary.groups[key] for key in keys]) if layout.group_by else slice(1)
    fit = decompose(
        summary.moments.take(places),
        settings,
        is_level=np.arange(len(layout.feature_names)) >= len(layout.number_names),
        reference=_reference(current, keys, layout.feature_names) if current else None,
        cap_at_rank=bool(layout.group_by),
    )
    model = Model(
        layout=layout,
        group_keys=keys,
        components=fit.components,
        name=spec.model_name,
        version=version,
        created_at=datetime.now(UTC),
        settings=settings,
        on_missing=plan.inputs.on_missing,
        key_columns=[key.name for key in plan.keys],
        weight_column=plan.inputs.weight,
        source=plan.source,
        window=rolled.span if rolled else spec.window,
        chosen_under=plan.chosen_under,
    )
    if settings.limits == "empirical":
        model = _with_empirical_limits(model, plan, rows)
    _warn(model, fit)
    return Fit(model, model, fit.similarity, rolled, tally)


def _check_same_features(plan: Plan, current: Model | None) -> None:
    if not current or not plan.chosen_under or plan.chosen_under != current.chosen_under:
        return
    now, before = plan.inputs.layout.numbers, current.layout.numbers
    changes = {"added": now.keys() - before.keys(), "gone": before.keys() - now.keys()}
    if any(changes.values()):
        what = "; ".join(f"{word}: {listing(sorted(names))}" for word, names in changes.items() if names)
        raise UserError(
            f"With the same arguments, the features are no longer those of version {current.version} ({what}). "
            "Put a new column in exclude_columns or keep_columns, or accept the change by naming feature_columns."
        )


def _usable_groups(plan: Plan, summary: Summary) -> Bools:
    moments, tally, layout = summary.moments, summary.tally, summary.layout
    usable = fittable(moments)
    if usable.any():
        return usable
    window = f" in the window {plan.spec.window}" if plan.spec.window else ""
    if moments.count.max(initial=0) < 2:
        raise UserError(
            f"A fit needs at least two usable rows{' in some group' if layout.group_by else ''}, and {plan.source} has "
            f"{moments.count.max(initial=0):.0f} ({tally.rows:,} read{window}). Check the source, its filter and "
            f"any weights. {plan.worst_columns(tally)}".strip()
        )
    if empty := [layout.feature_names[j] for j in np.flatnonzero((moments.low > moments.high).all(axis=0))]:
        raise UserError(f"{listing(empty)} is missing in every row{window}. Repair it, or put it in exclude_columns.")
    raise UserError(
        f"No feature varies among the rows read{window}{', within any group' if layout.group_by else ''}: "
        f"{listing(layout.columns)}. Check the source, or name other feature_columns."
    )


def _reference(current: Model, keys: list[str], features: list[str]) -> Reference:
    """The current version's components, matched by name to these groups and features."""
    place = {name: j for j, name in enumerate(current.features)}
    groups = np.array([current.group_index.get(key, -1) for key in keys])
    columns = np.array([place.get(name, -1) for name in features])
    known = ((groups >= 0)[:, None] & (columns >= 0))[:, :, None]
    old, at = current.components, np.ix_(groups, columns)
    return Reference(old.n_components[groups] * (groups >= 0), old.coefficient[at] * known, old.loading[at] * known)


def _with_empirical_limits(model: Model, plan: Plan, rows: Rows) -> Model:
    c = model.components
    above = c.n_rows * model.settings.alpha
    enough = above >= limits.MIN_FLAGGED_ROWS - 1e-9
    if not enough.all():
        log.warning(
            "Empirical limits at alpha=%g need %d rows, so %d of %d groups keep the parametric ones.",
            *(
                model.settings.alpha,
                np.ceil(limits.MIN_FLAGGED_ROWS / model.settings.alpha),
                (~enough).sum(),
                len(enough),
            ),
        )
    if not enough.any():
        return model
    statistics = rows.derive(partial(fitted_statistics, model, plan.inputs))
    ranks = np.tile(np.maximum(c.n_rows - np.rint(above).astype(int), 1), 2)
    found = limits.order_statistics(
        lambda prefixes, digit: statistics.fold(partial(count_digits, prefixes, digit)), ranks
    )
    t2, spe = np.split(found, 2)
    spe_limit = np.where(enough & ~np.isnan(c.spe_limit), spe, c.spe_limit)
    return replace(model, components=replace(c, t2_limit=np.where(enough, t2, c.t2_limit), spe_limit=spe_limit))


def _warn(model: Model, fit: Decomposition) -> None:
    c = model.components
    if constant := [name for name, flat in zip(model.features, (c.variance == 0).any(axis=0), strict=True) if flat]:
        where = " in some groups" if model.layout.group_by else ""
        log.warning("These features are constant%s, and take no part in the components: %s", where, listing(constant))
    if len(fit.tied_groups):
        log.warning("Some kept components have all but equal variances, so their directions are arbitrary.")
    if fit.similarity is not None and fit.similarity < SIMILAR_ENOUGH:
        log.warning(
            "A component turned from the current version's (similarity %.2f): its scores mean something else now.",
            fit.similarity,
        )
    if model.settings.limits == "parametric" and model.layout.levels:
        log.warning("The outlier limits assume Gaussian rows, which categories are not. Consider limits='empirical'.")
    if c.n_rows.min() < ROWS_PER_FEATURE * len(model.features):
        log.warning(
            "With %s rows for %s features, the outlier limits will flag more fresh rows than alpha.",
            *(f"{c.n_rows.min():,}", f"{len(model.features):,}"),
        )
