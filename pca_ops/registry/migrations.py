"""The registry's format, as ordered migrations. Never edit a released one: append another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pca_ops.engines.schema import ROW_ID, Column, Kind

FORMAT_TABLE = "_pca_schema_version"

_TYPES = {
    "name": (Kind.TEXT, 200),
    "text": (Kind.TEXT, None),
    "int": (Kind.INTEGER, 8),
    "float": (Kind.FLOAT, 8),
    "bool": (Kind.BOOLEAN, None),
    "time": (Kind.TIMESTAMPTZ, 6),
    "bytes": (Kind.BINARY, None),
}


def _columns(**types: str) -> list[Column]:
    return [Column(name, *_TYPES[word]) for name, word in types.items()]


@dataclass(frozen=True)
class Migration:
    """What a format adds."""

    columns: Mapping[str, Sequence[Column]]  # by table; a table is created if absent
    indexes: Sequence[tuple[str, Sequence[str]]] = ()
    current_views: Mapping[str, str] = field(default_factory=dict)  # view: the table it narrows to current versions
    keys: Mapping[str, Sequence[str]] = field(default_factory=dict)  # primary keys; see key_of


_VERSION = _columns(model_name="name", model_version="int")
_GROUP = [*_VERSION, *_columns(group_key="text")]
_WINDOW = _columns(window_start="time", window_end="time")

_FIRST = Migration(
    columns={
        "pca_models": _columns(model_name="name", current_version="int"),
        "pca_model_versions": [
            *_VERSION,
            *_columns(created_at="time"),
            *_WINDOW,
            *_columns(source="text", standardize="bool", whiten="bool", rotation="name", alpha="float"),
            *_columns(limits="name", on_missing="name", settings="text"),
        ],
        "pca_fit_stats": [
            *_GROUP,
            *_columns(n_rows="int", n_components="int", data_rank="int", t2_limit="float", spe_limit="float"),
        ],
        "pca_features": [
            *_GROUP,
            *_columns(feature="text", feature_index="int", mean="float", scale="float", communality="float"),
            *_columns(variance="float", residual_variance="float", max_deviation="float", typical_step="float"),
        ],
        "pca_components": [
            *_GROUP,
            *_columns(component="int", explained_variance="float", explained_variance_ratio="float"),
            *_columns(cumulative_ratio="float", eigenvalue="float"),
        ],
        "pca_loadings": [
            *_GROUP,
            *_columns(component="int", feature="text", feature_index="int"),
            *_columns(coefficient="float", loading="float", score_weight="float"),
        ],
        "pca_runs": [
            *_columns(run_id="name", job="name"),
            *_VERSION,
            *_columns(finished_at="time", seconds="float", source="text", source_digest="name"),
            *_columns(destination_schema="text", destination_table="text"),
            *_WINDOW,
            *_columns(rows_read="int", rows_skipped="int", rows_written="int", outliers="int"),
            *_columns(drifted="bool", t2_ratio="float", spe_ratio="float"),
            *_columns(top_features="text", drifted_groups="text"),
            *_columns(dag_id="text", task_id="text", dag_run_id="text", map_index="int"),
            *_columns(retry_key="name", result="text"),
        ],
        "_pca_destinations": [
            *_columns(table_schema="text", table_name="text", model_name="name", content="name"),
            *_columns(key_columns="text", time_column="text", only_version="int"),
        ],
        "_pca_window_moments": [*_columns(model_name="name"), *_WINDOW, *_columns(part="int", moments="bytes")],
        FORMAT_TABLE: _columns(version="int"),
    },
    indexes=[
        *((table, ["model_name", "model_version"]) for table in ("pca_fit_stats", "pca_features")),
        *((table, ["model_name", "model_version"]) for table in ("pca_components", "pca_loadings")),
        ("pca_runs", ["model_name", "run_id"]),
        ("_pca_window_moments", ["model_name", "window_start"]),
    ],
    current_views={"pca_current_loadings": "pca_loadings", "pca_current_components": "pca_components"},
)

_SECOND = Migration(
    columns={
        "pca_model_versions": _columns(standing="name"),
        "pca_fit_stats": [
            *_columns(limits="name", fitted_t2_limit="float", fitted_spe_limit="float"),
            *_columns(held_out_rows="int", held_out_ratio="float"),
            *_columns(kmo="float", bartlett_chi2="float", bartlett_p="float"),
        ],
        "pca_components": _columns(name="text"),
        "pca_loadings": _columns(cos2="float", contribution="float", pattern="float"),
        "pca_spectrum": [
            *_GROUP,
            *_columns(component="int", eigenvalue="float", explained_variance_ratio="float"),
            *_columns(cumulative_ratio="float", is_kept="bool"),
        ],
        "pca_supplementary": [
            *_GROUP,
            *_columns(component="int", feature="text", feature_index="int", correlation="float", mean_score="float"),
        ],
        "pca_features": _columns(missing_share="float", transform="text"),
        "pca_runs": _columns(scored_version="int", looked_ahead="bool", region="name", source_database="name"),
        "_pca_destinations": _columns(database="text", computed_columns="text"),
        "pca_promotions": [
            *_columns(model_name="name", promotion="int", model_version="int"),
            *_columns(previous_version="int", promoted_at="time", run_id="name"),
        ],
        "_pca_drift_baselines": [
            *_GROUP,
            *_columns(feature_index="int", span="int"),
            *_columns(usual_level="float", usual_relation="float", usual_calm="float", usual_missing="float"),
        ],
        "pca_drift_features": [
            *_columns(run_id="name"),
            *_GROUP,
            *_columns(feature="text", feature_index="int", test="name", ratio="float", allowed="float"),
        ],
    },
    indexes=[
        *((table, ["model_name", "model_version"]) for table in ("pca_spectrum", "pca_supplementary")),
        ("_pca_drift_baselines", ["model_name", "model_version"]),
        ("pca_drift_features", ["model_name", "run_id"]),
    ],
    keys={
        "pca_models": ["model_name"],
        "pca_model_versions": ["model_name", "model_version"],
        "pca_promotions": ["model_name", "promotion"],
        "pca_runs": ["model_name", "run_id"],
        "_pca_window_moments": ["model_name", "window_start", "part"],
        FORMAT_TABLE: ["version"],
    },
)

MIGRATIONS = [_FIRST, _SECOND]  # format N is the first N of these


def columns_of(table: str, in_format: int | None = None) -> list[Column]:
    return [column for migration in MIGRATIONS[:in_format] for column in migration.columns.get(table, ())]


def tables() -> list[str]:
    return list(dict.fromkeys(table for migration in MIGRATIONS for table in migration.columns))


def key_of(table: str) -> Sequence[str]:
    """The other tables' rows are told apart by a group's or a table's name, which may be too long for an index."""
    return next((migration.keys[table] for migration in MIGRATIONS if table in migration.keys), [ROW_ID])


def reserved_names() -> set[str]:
    return {name for migration in MIGRATIONS for name in [*migration.columns, *migration.current_views]}
