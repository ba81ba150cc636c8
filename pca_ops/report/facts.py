"""Everything that a report shows, read in one go so that the database can be let go before any drawing."""

import json
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from pca_ops.errors import UserError, suggestion
from pca_ops.model import Model
from pca_ops.publish.target import FEATURES
from pca_ops.registry import Registry, models, runs
from pca_ops.report.scores import Count, Row, ScoresTable
from pca_ops.warehouse.lookup import table_to_write
from pca_ops.warehouse.schema import TableName

MAX_VERSIONS = 20
MAX_CHECKS = 90

# A run's recorded result, with `at`: when it finished.
Record = dict[str, Any]


@dataclass(frozen=True)
class Scores:
    table: TableName | None = None
    absence: str | None = None  # why there are none, as a sentence
    keys: list[str] = field(default_factory=list)
    counts: dict[str, Count] = field(default_factory=dict)
    points: list[Row] = field(default_factory=list)  # of the group shown: a sample, and its worst rows
    worst: list[Row] = field(default_factory=list)  # of all groups

    def total(self, figure: str) -> int:
        return sum(getattr(count, figure) for count in self.counts.values())


@dataclass(frozen=True)
class Facts:
    model: Model
    current_version: int | None
    n_versions: int
    versions: list[Record]  # the fits of the newest versions and of this one, newest first
    checks: list[Record]  # the latest drift checks of any version, oldest first
    scores: Scores
    group: int  # the one that the charts show
    why_group: str | None  # None where it was asked for

    @property
    def fit(self) -> Record:
        return next((each for each in self.versions if each["model_version"] == self.model.version), {})

    @property
    def last_check(self) -> Record:
        return next((each for each in reversed(self.checks) if each["model_version"] == self.model.version), {})

    @property
    def group_key(self) -> str:
        return self.model.group_keys[self.group]

    @cached_property
    def ratios(self) -> Any:
        """The share of the variance in each component that the group keeps."""
        c = self.model.components
        return c.explained_variance_ratio[self.group, : c.n_components[self.group]]

    @property
    def loadings(self) -> Any:
        return self.model.components.loading[self.group, :, : len(self.ratios)]


def gather(
    registry: Registry, model: Model, destination_table: str | None, color_by: str | None, group_key: str | None
) -> Facts:
    if group_key is not None and group_key not in model.group_index:
        hint = suggestion(group_key, model.group_keys) if model.layout.group_by else "It was fitted without group_by."
        raise UserError(f"group_key: version {model.version} of {model.name!r} has no group {group_key!r}. {hint}")
    stored = models.versions(registry, model.name)
    listed = sorted({*stored[-MAX_VERSIONS:], model.version})
    fits = _latest(registry, model.name, ["fit", "fit_transform"], len(listed), listed)
    checks = _latest(registry, model.name, ["check_drift"], MAX_CHECKS)
    current = models.current_version(registry, model.name)

    name, claim = _scores_table(registry, model, destination_table)
    if name and (last := _scorings(registry, model, name)) and last[-1]["job"] == "fit_transform":
        model = replace(model, components=model.components.for_fitted_rows())
    table = ScoresTable(registry.db, name, claim, model, color_by) if name and claim else None
    counts = table.counts() if table else {}
    key, why = (group_key, None) if group_key is not None else _telling_group(model, counts)
    if table and counts:
        scores = _read(table, name, counts, key)
    elif table:
        scores = Scores(name, f"The table {name} holds no rows of this version: later runs have replaced them.")
    elif name:
        scores = Scores(name, f"The scores table {name} was dropped, or lies outside the model's database.")
    else:
        scores = Scores(None, "No rows have been scored with this version yet.")
    return Facts(
        model=model,
        current_version=current,
        n_versions=len(stored),
        versions=sorted(fits, key=lambda fit: -fit["model_version"]),
        checks=sorted(checks, key=checked_time),
        scores=scores,
        group=model.group_index[key],
        why_group=why,
    )


def checked_time(check: Record) -> datetime:
    """A backfilled check belongs at its window, whenever it ran."""
    return datetime.fromisoformat(check["window_start"]) if check["window_start"] else check["at"]


def _latest(
    registry: Registry, name: str, jobs: list[str], most: int, versions: list[int] | None = None
) -> list[Record]:
    """The newest runs of these jobs, oldest first."""
    c = registry.table("pca_runs").c
    newest = sa.select(c.run_id).where(c.model_name == name, c.job.in_(jobs)).order_by(c.finished_at.desc())
    ids = registry.db.values((newest.where(c.model_version.in_(versions)) if versions else newest).limit(most))
    rows = registry.select("pca_runs", ["finished_at", "result"], model_name=name, run_id=ids) if ids else []
    return sorted((json.loads(row["result"]) | {"at": row["finished_at"]} for row in rows), key=lambda run: run["at"])


def _scores_table(registry: Registry, model: Model, typed: str | None) -> tuple[TableName | None, runs.Claim | None]:
    """The table to show, and its claim if it still exists. Only a table that this model wrote is ever read."""
    claims = runs.claims(registry, model_name=model.name)
    name = next((claimed for claimed in claims if str(claimed) == typed), None)  # its schema may be gone too
    if typed and not name:
        name = table_to_write(registry.db, typed, "destination_table")
    if name and name not in claims:
        hint = suggestion(str(name), map(str, claims))
        raise UserError(f"destination_table: {name} holds no scores of model {model.name!r}. {hint}")
    if not name or claims[name].content == FEATURES:
        last = _scorings(registry, model)[-1:]
        name = TableName(last[0]["destination_schema"], last[0]["destination_table"]) if last else None
    claim = claims.get(name) if name else None
    is_here = claim and name and not claim.database and registry.db.exists(name)
    return name, claim if claim and is_here and claim.content != FEATURES else None


def _scorings(registry: Registry, model: Model, table: TableName | None = None) -> list[Record]:
    """The latest runs that wrote this version's scores. A fit that was held back scored with another."""
    found = _latest(registry, model.name, ["transform", "fit_transform"], MAX_VERSIONS, [model.version])
    ours = (run for run in found if run.get("scored_version") in (None, model.version))
    return [run for run in ours if table in (None, (run["destination_schema"], run["destination_table"]))]


def _telling_group(model: Model, counts: dict[str, Count]) -> tuple[str, str]:
    flagged = {key: counts[key].outliers for key in model.group_keys if key in counts and counts[key].outliers}
    if flagged:
        return max(flagged, key=flagged.__getitem__), "the most outliers"
    return model.group_keys[model.components.n_rows.argmax()], "the most fitted rows"


def _read(table: ScoresTable, name: TableName | None, counts: dict[str, Count], key: str) -> Scores:
    worst, points = table.worst(counts), []
    if count := counts.get(key):
        points = table.sample(count)
        if len(points) < count.scored:
            drawn = {repr(row.key) for row in points}
            own = worst if len(counts) == 1 else table.worst({key: count})
            points += [row for row in own if repr(row.key) not in drawn]
    return Scores(name, None, table.keys, counts, [row for row in points if row.group == key], worst)
