"""The record of committed jobs, and of the tables that they wrote."""

import json
from dataclasses import asdict, dataclass
from datetime import UTC, datetime

from pca_ops.registry import Registry
from pca_ops.registry.migrations import columns_of
from pca_ops.result import Result
from pca_ops.run import Run
from pca_ops.spec.values import instant
from pca_ops.warehouse.schema import TableName

_OF_THE_CALLER = ("dag_id", "task_id", "dag_run_id", "map_index", "region", "retry_key")


def record(registry: Registry, result: Result, run: Run, source: str | None, source_digest: str | None) -> None:
    figures = result.as_dict()
    row = {column.name: figures[column.name] for column in columns_of("pca_runs") if column.name in figures}
    row |= {name: row[name] and instant(row[name]) for name in ("window_start", "window_end")}
    row |= {name: json.dumps(value, ensure_ascii=False) for name, value in row.items() if isinstance(value, list)}
    row |= {name: getattr(run, name) for name in _OF_THE_CALLER}
    registry.insert_row(
        "pca_runs",
        **row,
        finished_at=datetime.now(UTC),
        source=source,
        source_digest=source_digest,
        result=json.dumps(figures, ensure_ascii=False),
    )


def committed_try(registry: Registry, model_name: str, run: Run) -> Result | None:
    """The result of an earlier try that committed, though its caller never heard."""
    if not (run.is_retry and run.retry_key):
        return None
    rows = registry.select("pca_runs", ["finished_at", "result"], model_name=model_name, retry_key=run.retry_key)
    return Result(**json.loads(max(rows, key=lambda row: row["finished_at"])["result"])) if rows else None


@dataclass(frozen=True)
class Claim:
    """That a table is one model's to write, and what its rows have in common."""

    model_name: str
    content: str  # scores, array scores or features
    key_columns: list[str]
    time_column: str | None  # filled in every row
    only_version: int | None  # of every row, where that is known; it saves a merge a scan


def claims(registry: Registry, **equal: str) -> dict[TableName, Claim]:
    return {
        TableName(row.pop("table_schema"), row.pop("table_name")): Claim(
            **row | {"key_columns": json.loads(row["key_columns"])}
        )
        for row in registry.select("_pca_destinations", [c.name for c in columns_of("_pca_destinations", 1)], **equal)
    }


def claim(registry: Registry, table: TableName, new: Claim) -> None:
    place = {"table_schema": table.schema, "table_name": table.name}
    registry.delete("_pca_destinations", **place)
    registry.insert_row("_pca_destinations", **place, **asdict(new) | {"key_columns": json.dumps(new.key_columns)})
