"""The registry's record of a model's runs."""

import json
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from pca_ops.registry import Registry
from pca_ops.spec.errors import UserError
from pca_ops.spec.result import Result

SCORING, MAKING = ["transform", "fit_transform"], ["fit", "fit_transform", "import_model", "save_model"]

# A run's result, with `at`: when it finished.
Record = dict[str, Any]


def latest(
    registry: Registry, name: str, jobs: list[str], most: int, versions: list[int] | None = None
) -> list[Record]:
    """The newest runs of these jobs, oldest first."""
    c = registry.table("pca_runs").c
    newest = sa.select(c.run_id).where(c.model_name == name, c.job.in_(jobs)).order_by(c.finished_at.desc())
    ids = registry.db.values((newest.where(c.model_version.in_(versions)) if versions else newest).limit(most))
    return matching(registry, name, run_id=ids) if ids else []


def matching(registry: Registry, name: str, **equal: Any) -> list[Record]:
    """Oldest first. An older release's results get the fields that they lack."""
    rows = registry.select("pca_runs", ["finished_at", "result"], model_name=name, **equal)
    found = (vars(Result(**json.loads(row["result"]))) | {"at": row["finished_at"]} for row in rows if row["result"])
    return sorted(found, key=lambda run: run["at"])


def one(registry: Registry, name: str, run_id: str) -> Record:
    if found := matching(registry, name, run_id=run_id):
        return found[0]
    raise UserError(f"run_id: model {name!r} has no run {run_id!r}. Take one from a job's result, or from pca_runs.")


def window_of(run: Record) -> tuple[datetime, datetime] | None:
    if not run.get("window_start"):
        return None
    return datetime.fromisoformat(run["window_start"]), datetime.fromisoformat(run["window_end"])


def checked_time(check: Record) -> datetime:
    """A backfilled check belongs at its window, whenever it ran."""
    return window[0] if (window := window_of(check)) else check["at"]
