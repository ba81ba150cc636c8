"""Every argument, once: its name, default, parser and help, in groups that jobs combine."""

from dataclasses import dataclass, field, fields
from datetime import datetime, timedelta
from typing import Any, NamedTuple, Self

from pca_ops.errors import ArgumentError, suggestion
from pca_ops.spec import values

Names = tuple[str, ...]


class Window(NamedTuple):
    """The half-open span [start, end), in UTC."""

    start: datetime
    end: datetime

    def __str__(self) -> str:
        return f"{self.start.isoformat()}/{self.end.isoformat()}"


def argument(parse: values.Parser, help: str, default: Any = None, *, required: bool = False) -> Any:
    secret = parse in (values.database, values.bindings)
    metadata = {"parse": parse, "help": help, "required": required, "secret": secret}
    return field(default=default, metadata=metadata, repr=not secret)


@dataclass(frozen=True, kw_only=True)
class Spec:
    """A job's validated arguments. Build one with `parse`."""

    @classmethod
    def parse(cls, **given: Any) -> Self:
        known = {f.name: f.metadata for f in fields(cls)}
        parsed = {}
        for name, value in given.items():
            if name not in known:
                raise ArgumentError(f"This job takes no argument {name!r}. {suggestion(name, known)}")
            try:
                if not values.is_blank(value):
                    parsed[name] = known[name]["parse"](value)
            except ValueError as expected:
                shown = "" if known[name]["secret"] else f", not {value!r}"
                raise ArgumentError(f"{name} must be {expected}{shown}.") from None
        for name, about in known.items():
            if about["required"] and name not in parsed:
                raise ArgumentError(f"{name} is required. {about['help']}")
        spec = cls(**parsed)
        spec.validate()
        return spec

    def validate(self) -> None:
        """Check the arguments against each other. Each group calls the next."""


def forbid(condition: object, message: str) -> None:
    if condition:
        raise ArgumentError(message)


@dataclass(frozen=True, kw_only=True)
class Databases(Spec):
    url: Any = argument(
        values.database,
        "The source database, such as duckdb:///wh.duckdb or postgresql://user@host/db. Default: $PCA_OPS_URL.",
    )
    destination_url: Any = argument(values.database, "Holds the scores and the registry. Default: the source.")
    registry_url: Any = argument(values.database, "Holds the registry where the destination is Spark.")
    registry_schema: str | None = argument(values.text, "Schema of the pca_* tables. Default: the connection's.")


@dataclass(frozen=True, kw_only=True)
class NamedModel(Databases):
    model_name: str = argument(values.short_text, "The model's name in the registry.", required=True)


@dataclass(frozen=True, kw_only=True)
class StoredModel(NamedModel):
    model_version: int | None = argument(values.count(1), "Which version. Default: the current one.")


@dataclass(frozen=True, kw_only=True)
class Reading(NamedModel):
    source_table: str | None = argument(values.text, "A table or view; schema.table too.")
    sql: str | None = argument(values.text, "A query to read in place of source_table.")
    parameters: dict[str, Any] | None = argument(values.bindings, "Values for :name in sql, as a JSON object.")
    key_columns: Names = argument(
        values.names, "Identify a row. Default: the fit's, else the primary key, else a column named id.", ()
    )
    time_column: str | None = argument(values.text, "The date or timestamp column that the window applies to.")
    window_start: datetime | None = argument(values.instant, "First instant read; UTC unless it has an offset.")
    window_end: datetime | None = argument(values.instant, "First instant not read.")
    lookback: timedelta | None = argument(values.duration, "Moves the window's start back, such as '90 days'.")
    on_missing: str | None = argument(
        values.choice("skip", "mean", "fail"),
        "For NULL, NaN and infinite features: skip, mean or fail. Default: the fit's, else skip.",
    )
    max_missing_fraction: float = argument(
        values.number("a share from 0 to 1", lambda x: 0 <= x <= 1),
        "Fail beyond this share of skipped rows, or under on_missing=mean, of one column.",
        0.2,
    )
    threads: int | None = argument(
        values.count(1, 64), "Cores to use. Default: $PCA_OPS_THREADS, else those the process has, up to 8."
    )

    @property
    def window(self) -> Window | None:
        if self.window_start is None or self.window_end is None:
            return None
        return Window(self.window_start - (self.lookback or timedelta(0)), self.window_end)

    def validate(self) -> None:
        super().validate()
        start, end = self.window_start, self.window_end
        forbid(bool(self.source_table) == bool(self.sql), "Give exactly one of source_table and sql.")
        forbid(self.parameters and not self.sql, "parameters are bound into sql. Give sql, or leave them out.")
        forbid(bool(start) != bool(end), "A window has two bounds. Give both window_start and window_end.")
        forbid(start and not self.time_column, "A window needs time_column: the column that it applies to.")
        forbid(self.lookback and not start, "lookback moves a window's start. Give time_column and a window.")
        if window := self.window:
            forbid(
                window.start >= window.end,
                f"window_end ({window.end}) must be after window_start ({window.start}): the end is excluded.",
            )


@dataclass(frozen=True, kw_only=True)
class Keeping(Reading):
    keep_columns: Names = argument(values.names, "Copied to the scores, and never chosen as features.", ())


@dataclass(frozen=True, kw_only=True)
class Fitting(Keeping):
    feature_columns: Names = argument(
        values.names, "Default: every numeric column with no other role that isn't named id or *_id.", ()
    )
    exclude_columns: Names = argument(values.names, "Left out of the features.", ())
    categorical_columns: Names = argument(values.names, "Features with levels, for mixed-data PCA (FAMD).", ())
    group_by: Names = argument(values.names, "Fit one model for each value of these columns.", ())
    weight_column: str | None = argument(values.text, "Relative row weights.")
    n_components: int | str | None = argument(
        values.count(1, words=("kaiser", "mle")),
        "A count, kaiser or mle. Default: the current version's count, else 95% of the variance.",
    )
    explained_variance: float | None = argument(
        values.number("a share above 0 and up to 1, such as 0.95", lambda x: 0 < x <= 1),
        "Keep the fewest components that reach this share of the variance.",
    )
    standardize: bool | None = argument(
        values.boolean, "Correlation PCA, not covariance PCA. Default: true, unless the only feature is an array."
    )
    whiten: bool = argument(values.boolean, "Give the scores unit variance.", False)
    rotation: str | None = argument(values.choice("varimax", "none"), "varimax, with Kaiser normalisation.")
    alpha: float = argument(
        values.number("a rate between 0 and 1, such as 0.01", lambda x: 0 < x < 1),
        "Nominal false-alarm rate of each outlier limit.",
        0.01,
    )
    limits: str = argument(
        values.choice("parametric", "empirical"), "parametric, or empirical for heavy tails.", "parametric"
    )
    rolling_windows: int | None = argument(
        values.count(1), "Store this window's moments, and fit on the newest N stored windows up to it."
    )
    promote: bool = argument(
        values.boolean, "Make the version current, unless the current one was fitted on a later window.", True
    )

    def validate(self) -> None:
        super().validate()
        categories, rolling = self.categorical_columns, self.rolling_windows
        forbid(self.n_components and self.explained_variance, "Give n_components or explained_variance, not both.")
        forbid(
            categories and self.standardize is False,
            "categorical_columns need standardize, which puts levels and numbers on one scale. Leave it on.",
        )
        forbid(
            categories and self.group_by,
            "categorical_columns can't be combined with group_by. Leave one out, or fit one model_name a group.",
        )
        forbid(
            categories and rolling,
            "categorical_columns can't be combined with rolling_windows. Use lookback to refit on the whole span.",
        )
        forbid(
            self.limits == "empirical" and rolling,
            "limits='empirical' can't be combined with rolling_windows, which keep moments and no rows. "
            "Use lookback to refit on the whole span, or parametric limits.",
        )
        forbid(rolling and not self.window, "rolling_windows needs time_column, window_start and window_end.")
        forbid(rolling and self.lookback, "lookback would make rolling_windows overlap. Leave one out.")


@dataclass(frozen=True, kw_only=True)
class Writing(Keeping):
    destination_table: str = argument(values.text, "The table to write; created if absent.", required=True)
    # None replaces too, but only rows from the same source: see publish.guards.
    write_disposition: str | None = argument(
        values.choice("replace", "merge"), "replace the table or the window (the default), or merge by key."
    )
    allow_empty: bool = argument(values.boolean, "Let an empty source replace existing rows.", False)


@dataclass(frozen=True, kw_only=True)
class ScoreColumns(Spec):
    top_contributors: int = argument(
        values.count(0, 20), "Name this many features that make each row unusual: top_feature_1, …", 0
    )
    scores_as: str = argument(values.choice("columns", "array"), "columns (pc_1, …) or one array.", "columns")
