"""Reading a report's facts from the registry and the scores table."""

import logging
from collections.abc import Callable
from dataclasses import replace

from pca_ops.engines.lookup import table_to_write
from pca_ops.engines.schema import TableName
from pca_ops.model import Model
from pca_ops.publish.target import FEATURES
from pca_ops.registry import Registry, models, runs
from pca_ops.registry.claims import Claim
from pca_ops.report import drift, records, timeline
from pca_ops.report.facts import Facts, Scores
from pca_ops.report.records import MAKING, SCORING, Record, checked_time, window_of
from pca_ops.report.scores import Count, Row, ScoresTable
from pca_ops.spec.errors import UserError, suggestion
from pca_ops.spec.jobs import ReportSpec

log = logging.getLogger("pca_ops")

MAX_VERSIONS = 20
MAX_CHECKS, MAX_OWN_CHECKS = 90, 30

# Given the run that scored them and the names of their keys: the rows with their causes, and why any has none.
Explain = Callable[[Model, Record, list[str], list[Row]], tuple[list[Row], str | None]]


def gather(registry: Registry, spec: ReportSpec, explain: Explain) -> Facts:
    run, model = _subject(registry, spec)
    if spec.group_key is not None and spec.group_key not in model.group_index:
        keys = model.group_keys
        hint = suggestion(spec.group_key, keys) if model.layout.group_by else "It was fitted without group_by."
        raise UserError(f"group_key: version {model.version} of {model.name!r} has no group {spec.group_key!r}. {hint}")
    stored, current = models.versions(registry, model.name), models.current_version(registry, model.name)
    listed = sorted({*stored[-MAX_VERSIONS:], model.version})
    fits = records.latest(registry, model.name, MAKING, len(listed), listed)
    replaced = next((fit["previous_version"] for fit in fits if fit["model_version"] == model.version), None)
    rival = replaced if current == model.version else current
    own_checks = _own_checks(registry, model, run)

    name, claim = _scores_table(registry, model, spec.destination_table, run)
    scoring = run if run and run["job"] in SCORING else next(reversed(_scorings(registry, model, name)), {})
    if scoring.get("job") == "fit_transform":
        model = replace(model, components=model.components.for_fitted_rows())
    scope, run_ids = _scope(registry, model, run, name)
    table = ScoresTable(registry.db, name, claim, model, spec.color_by, run_ids) if name and claim else None
    counts = table.counts() if table else {}
    key, why = (spec.group_key, None) if spec.group_key is not None else _telling_group(model, counts)
    scores = Scores(table=name, scope=scope, counts=counts)
    if table and counts:
        scores = _with_rows(scores, table, key, is_asked=why is None)
        scores = _with_timeline(scores, table, registry, model, key, run if scope else None)
        rows, unexplained = explain(model, scoring, table.keys, [*scores.worst, *scores.in_episode])
        n = len(scores.worst)
        scores = replace(scores, worst=rows[:n], in_episode=rows[n:], unexplained=unexplained)
    else:
        scores = replace(scores, absence=_absence(model, run, scores, exists=bool(table)))
    return Facts(
        model=model,
        run=run,
        current_version=current,
        rival=models.load(registry, model.name, rival) if rival in stored else None,
        n_versions=len(stored),
        versions=sorted(fits, key=lambda fit: -fit["model_version"]),
        checks=sorted(records.latest(registry, model.name, ["check_drift"], MAX_CHECKS), key=checked_time),
        own_checks=own_checks,
        drifters=drift.by_feature(registry, model.name, own_checks, spec.group_key),
        scores=scores,
        group=model.group_index[key],
        why_group=why,
    )


def _subject(registry: Registry, spec: ReportSpec) -> tuple[Record | None, Model]:
    if not spec.run_id:
        return None, models.load(registry, spec.model_name, spec.model_version)
    run = records.one(registry, spec.model_name, spec.run_id)
    if spec.model_version not in (None, run["model_version"]):
        raise UserError(
            f"Run {spec.run_id} used version {run['model_version']}, and model_version is {spec.model_version}. "
            "Give only one of run_id and model_version."
        )
    return run, models.load(registry, spec.model_name, run["model_version"])


def _own_checks(registry: Registry, model: Model, run: Record | None) -> list[Record]:
    """A run's page tells what was known of its own time."""
    found = sorted(records.latest(registry, model.name, ["check_drift"], MAX_CHECKS, [model.version]), key=checked_time)
    if run and run["job"] == "check_drift":
        found = [*(check for check in found if checked_time(check) < checked_time(run)), run]
    elif run and run["job"] == "transform" and (window := window_of(run)):
        found = [check for check in found if checked_time(check) < window[1]]
    return found[-MAX_OWN_CHECKS:]


def _scores_table(
    registry: Registry, model: Model, typed: str | None, run: Record | None
) -> tuple[TableName | None, Claim | None]:
    """The table to show, and its claim if it still exists. Only a table that this model wrote is ever read."""
    claims = runs.claims(registry, model_name=model.name)
    name = next((claimed for claimed in claims if str(claimed) == typed), None)  # its schema may be gone too
    if typed and not name:
        name = table_to_write(registry.db, typed, "destination_table")
    if name and name not in claims:
        hint = suggestion(str(name), map(str, claims))
        raise UserError(f"destination_table: {name} holds no scores of model {model.name!r}. {hint}")
    if not name or claims[name].content == FEATURES:
        last = [run] if run and run["job"] in SCORING else _scorings(registry, model)[-1:]
        name = _destination(last[0]) if last else None
    claim = claims.get(name) if name else None
    is_here = claim and name and not claim.database and registry.db.exists(name)
    return name, claim if claim and is_here and claim.content != FEATURES else None


def _destination(run: Record) -> TableName:
    return TableName(run["destination_schema"], run["destination_table"])


def _scorings(registry: Registry, model: Model, table: TableName | None = None) -> list[Record]:
    """The latest runs that wrote this version's scores. A fit that was held back scored with another."""
    found = records.latest(registry, model.name, SCORING, MAX_VERSIONS, [model.version])
    return [
        run for run in found if run["scored_version"] in (None, model.version) and table in (None, _destination(run))
    ]


def _scope(
    registry: Registry, model: Model, run: Record | None, table: TableName | None
) -> tuple[str | None, list[str]]:
    """The runs whose rows the page shows. A check writes none, so it takes those that scored its window."""
    if run and run["job"] in SCORING and _destination(run) == table:
        return "run", [run["run_id"]]
    if run and run["job"] == "check_drift" and (window := window_of(run)):
        same = {"model_version": model.version, "window_start": window[0], "window_end": window[1]}
        found = records.matching(registry, model.name, job=SCORING, **same)
        if ids := [each["run_id"] for each in found if _destination(each) == table]:
            return "window", ids
    return None, []


def _absence(model: Model, run: Record | None, scores: Scores, *, exists: bool) -> str:
    if run and run["scored_version"] not in (None, model.version):
        return f"This version was held back, so version {run['scored_version']} scored the run's rows."
    if run and run["rows_written"] == 0:
        return "This run had no rows to score."
    if exists:
        whose = scores.scope or "version"
        return f"The table {scores.table} holds no rows of this {whose}: later runs have replaced them."
    if scores.table:
        return f"The scores table {scores.table} was dropped, or lies outside the model's database."
    return "No rows have been scored with this version yet."


def _telling_group(model: Model, counts: dict[str, Count]) -> tuple[str, str]:
    scored = [key for key in model.group_keys if key in counts and counts[key].scored]
    if any(counts[key].outliers for key in scored):
        return max(scored, key=lambda key: counts[key].outliers), "the most outliers"
    if scored:
        return max(scored, key=lambda key: counts[key].scored), "the most scored rows"
    return model.group_keys[model.components.n_rows.argmax()], "the most fitted rows"


def _with_rows(scores: Scores, table: ScoresTable, key: str, *, is_asked: bool) -> Scores:
    count, points = scores.counts.get(key), []
    own = table.worst({key: count}) if count else []
    if count:
        points = table.sample(count)
        drawn = {repr(row.key) for row in points}
        points = [row for row in [*points, *(row for row in own if repr(row.key) not in drawn)] if row.group == key]
    worst = own if is_asked or [*scores.counts] == [key] else table.worst(scores.counts)
    return replace(scores, keys=table.keys, colourless=table.colourless, points=points, worst=worst)


def _with_timeline(
    scores: Scores, table: ScoresTable, registry: Registry, model: Model, key: str, run: Record | None
) -> Scores:
    if not (table.time_column and (count := scores.counts.get(key))):
        return scores
    try:
        step, sums = table.over_time(count)
    except UserError as error:  # a database that spells a time's seconds in a way of its own
        log.warning("The report has no charts over time. %s", error)
        return scores
    columns = ["model_version", "t2_limit", "spe_limit"]
    stats = registry.select("pca_fit_stats", columns, model_name=model.name, group_key=key)
    limits = {row["model_version"]: (row["t2_limit"], row["spe_limit"]) for row in stats}
    c, g = model.components, model.group_index[key]
    limits[model.version] = (c.t2_limit[g], c.spe_limit[g])
    found = timeline.build(table.time_column, step, sums, limits, model.settings.alpha)
    if len(found.periods) < 2:
        return scores
    episode = found.episode_in(window_of(run) if run else None)
    rows = table.flagged_between(count, episode.start, episode.end) if episode else []
    return replace(scores, timeline=found, in_episode=rows)
