"""Model versions in and out of the registry's long-format tables. Nothing is pickled."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from pca_ops.core import Ints, baseline
from pca_ops.core.decomposition import Components, Settings
from pca_ops.errors import MissingModelError, TransientError, UserError, listing, suggestion
from pca_ops.model import Model
from pca_ops.registry import Registry
from pca_ops.spec.arguments import Window
from pca_ops.steps.labels import Labels
from pca_ops.steps.layout import Layout
from pca_ops.warehouse.schema import Column, Kind, Relation, Selection

# For each table of arrays: the columns that place a row after its group, and the fields of Components in it.
_ARRAYS = {
    "pca_features": (
        ["feature_index"],
        ["mean", "scale", "variance", "residual_variance", "max_deviation", "typical_step"],
    ),
    "pca_components": (["component"], ["eigenvalue", "explained_variance"]),
    "pca_loadings": (["feature_index", "component"], ["coefficient", "loading", "score_weight"]),
}
_OWN_COLUMNS = ("standardize", "whiten", "rotation", "alpha")  # repeated beside the JSON, for SQL users
_CALIBRATION = ("fitted_t2_limit", "fitted_spe_limit", "held_out_rows", "held_out_ratio")  # NULL if there was none
_BASELINES = "_pca_drift_baselines"


def current_version(registry: Registry, name: str) -> int | None:
    return next((row["current_version"] for row in registry.select("pca_models", model_name=name)), None)


def versions(registry: Registry, name: str) -> list[int]:
    rows = registry.select("pca_model_versions", ["model_version"], model_name=name)
    return sorted(row["model_version"] for row in rows)


def current_layout(registry: Registry, name: str) -> Layout | None:
    if not (version := current_version(registry, name)):
        return None
    rows = registry.select("pca_model_versions", ["settings"], model_name=name, model_version=version)
    return next((Layout(**json.loads(row["settings"])["layout"]) for row in rows), None)


def require_version(registry: Registry, name: str, version: int | str | None) -> int:
    """The version asked for, or the current one, once it is known to exist."""
    wanted = version if isinstance(version, int) else current_version(registry, name)
    stored = versions(registry, name)
    if not stored:
        known = [row["model_name"] for row in registry.select("pca_models")]
        raise MissingModelError(
            f"There is no model {name!r} in {registry.db.label}, schema {registry.schema}. {suggestion(name, known)} "
            "Fit it first, or check the destination and registry_schema, which say where models live."
        )
    if wanted is None:
        raise MissingModelError(
            f"Model {name!r} has no current version. Promote one of {listing(stored[::-1])}, or give model_version."
        )
    if wanted not in stored:
        raise UserError(f"Model {name!r} has no version {wanted}. Set model_version to one of {listing(stored[::-1])}.")
    return wanted


def set_current(registry: Registry, name: str, version: int | None) -> None:
    registry.delete("pca_models", model_name=name)
    registry.insert_row("pca_models", model_name=name, current_version=version)


def save(registry: Registry, model: Model) -> None:
    c, version = model.components, {"model_name": model.name, "model_version": model.version}
    settings, methods = asdict(model.settings), limit_methods(model)
    n_spans = 0 if c.usual_level is None else c.usual_level.shape[2]
    stored = {"settings": settings, "layout": asdict(model.layout), "n_spans": n_spans} | {
        name: getattr(model, name) for name in ("key_columns", "weight_column", "chosen_under")
    }
    registry.insert_row(
        "pca_model_versions",
        **version,
        **{name: settings[name] for name in _OWN_COLUMNS},
        limits="empirical" if "empirical" in methods else "parametric",
        created_at=model.created_at,
        window_start=model.window and model.window.start,
        window_end=model.window and model.window.end,
        source=model.source,
        on_missing=model.on_missing,
        settings=json.dumps(stored, ensure_ascii=False),
    )
    keys, features = pa.array(model.group_keys, pa.string()), pa.array(model.features, pa.string())
    stats = {name: getattr(c, name) for name in ("n_rows", "n_components", "t2_limit", "spe_limit")}
    stats |= {name: getattr(c, name) for name in _CALIBRATION if getattr(c, name) is not None}
    registry.insert("pca_fit_stats", {"group_key": keys, "data_rank": c.rank, "limits": methods, **stats}, **version)
    _save_baselines(registry, model, keys)

    ratio = c.explained_variance_ratio
    derived = {
        "pca_features": {
            "communality": c.communality,
            "missing_share": np.zeros_like(c.mean) if c.missing_share is None else c.missing_share,
        },
        "pca_components": {"explained_variance_ratio": ratio, "cumulative_ratio": np.minimum(ratio.cumsum(axis=1), 1)},
        "pca_loadings": {},
    }
    for table, (axes, fields) in _ARRAYS.items():
        at = np.nonzero(_stored_cells(axes, c.n_components, len(features)))
        columns = {"group_key": keys.take(at[0])} | {axis: place + 1 for axis, place in zip(axes, at[1:], strict=True)}
        if "feature_index" in axes:
            columns["feature"] = features.take(at[1])
        if table == "pca_features":
            functions = [model.layout.transforms.get(name, [None])[0] for name in model.features]
            columns["transform"] = pa.array(functions, pa.string()).take(at[1])
        arrays = {name: getattr(c, name) for name in fields} | derived[table]
        registry.insert(table, columns | {name: array[at] for name, array in arrays.items()}, **version)


def limit_methods(model: Model) -> list[str]:
    """How each group's limits were really set."""
    counts = model.components.held_out_rows
    if counts is None:
        return [model.settings.limits] * len(model.group_keys)
    return ["empirical" if count else "parametric" for count in counts]


def _save_baselines(registry: Registry, model: Model, keys: pa.Array) -> None:
    if model.components.usual_level is None:
        return
    figures = {name: getattr(model.components, name) for name in baseline.FIGURES}
    at = np.nonzero(np.any([*figures.values()], axis=0))
    places = {"group_key": keys.take(at[0]), "feature_index": at[1] + 1, "span": at[2] + 1}
    columns = places | {name: array[at] for name, array in figures.items()}
    registry.insert(_BASELINES, columns, model_name=model.name, model_version=model.version)


def load(registry: Registry, name: str, version: int | str | None) -> Model:
    identity: dict[str, Any] = {"model_name": name, "model_version": require_version(registry, name, version)}
    rows = registry.select("pca_model_versions", **identity)
    stats = sorted(registry.select("pca_fit_stats", **identity), key=lambda row: row["group_key"])
    if not rows or not stats:
        raise _incomplete(identity)
    row, stored = rows[0], json.loads(rows[0]["settings"])
    layout, keys = Layout(**stored.pop("layout")), [group["group_key"] for group in stats]
    arrays = {
        **{name: np.array([g[name] for g in stats], np.int64) for name in ("n_rows", "n_components", "data_rank")},
        **{name: np.array([g[name] for g in stats], float) for name in ("t2_limit", "spe_limit")},
    }
    counts, n_features = arrays["n_components"], len(layout.feature_names)
    is_calibrated = stats[0]["held_out_rows"] is not None
    for table, (axes, fields) in _ARRAYS.items():
        more = ["missing_share"] if table == "pca_features" and is_calibrated else []
        cells = _stored_cells(axes, counts, n_features)
        found, n_rows = _load_arrays(registry, table, identity, keys, axes, [*fields, *more], cells.shape)
        if n_rows != cells.sum():
            raise _incomplete(identity)
        arrays |= found
    if is_calibrated:
        arrays |= {
            name: np.array([g[name] for g in stats], int if name == "held_out_rows" else float) for name in _CALIBRATION
        }
    if n_spans := stored.pop("n_spans", 0):
        axes, shape = ["feature_index", "span"], (len(keys), n_features, n_spans)
        arrays |= _load_arrays(registry, _BASELINES, identity, keys, axes, baseline.FIGURES, shape)[0]
    return Model(
        layout=layout,
        group_keys=keys,
        components=Components(rank=arrays.pop("data_rank"), **arrays),
        name=name,
        version=row["model_version"],
        created_at=row["created_at"],
        settings=Settings(**stored.pop("settings")),
        on_missing=row["on_missing"],
        source=row["source"],
        window=row["window_start"] and Window(row["window_start"], row["window_end"]),
        **stored,
    )


def _load_arrays(
    registry: Registry,
    table: str,
    identity: dict[str, Any],
    keys: list[str],
    axes: list[str],
    fields: Sequence[str],
    shape: tuple[int, ...],
) -> tuple[dict[str, Any], int]:
    """Read in bulk, as any source is: a wide model has hundreds of thousands of loadings."""
    db = registry.db
    selection = Selection(
        relation=Relation(db.ref(registry.name(table)), []),
        numbers=[Column(name, Kind.FLOAT) for name in [*axes, *fields]],
        carried=[Column("group_key", Kind.TEXT)],
        filters=[f"src.{db.quote(name)} = {db.literal(value)}" for name, value in identity.items()],
        chunk_rows=65_536,
    )
    index = {key: i for i, key in enumerate(keys)}
    arrays, n_rows = np.zeros((len(fields), *shape)), 0
    for chunk in db.chunks(selection):
        groups = Labels.of([chunk.columns["group_key"]]).places_in(index)
        at: Any = (slice(None), groups, *(chunk.numbers[: len(axes)].astype(int) - 1))
        arrays[at] = chunk.numbers[len(axes) :]
        n_rows += len(chunk)
    return dict(zip(fields, arrays, strict=True)), n_rows


def _stored_cells(axes: list[str], counts: Ints, n_features: int) -> np.ndarray:
    """Which cells of a table's arrays have a row: all but the components that a group doesn't keep."""
    kept = np.arange(counts.max()) < counts[:, None]
    if axes == ["component"]:
        return kept
    return (
        np.repeat(kept[:, None], n_features, axis=1)
        if "component" in axes
        else np.ones((len(counts), n_features), bool)
    )


def _incomplete(identity: dict[str, Any]) -> TransientError:
    return TransientError(
        "Version {model_version} of model {model_name!r} is incomplete in the registry: it was just pruned, or its "
        "rows were edited. Run the job again; if this stays, promote another version.".format(**identity)
    )


def delete(registry: Registry, name: str, doomed: list[int]) -> None:
    for table in ["pca_model_versions", "pca_fit_stats", _BASELINES, *_ARRAYS]:
        registry.delete(table, model_name=name, model_version=doomed)
