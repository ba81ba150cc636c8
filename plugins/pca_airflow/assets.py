"""The asset that stands for a table of scores, and the event that a job sends to it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from airflow.sdk import Asset, AssetAlias

if TYPE_CHECKING:
    from airflow.sdk import Context

    from pca_ops.spec.result import Result

# Declared in place of the asset when the connection or the table is known only at run time.
ANY_SCORES = AssetAlias("pca_scores")

EVENT_FIELDS = (
    "model_name",
    "model_version",
    "run_id",
    "rows_read",
    "rows_skipped",
    "rows_written",
    "outliers",
    "window_start",
    "window_end",
)


def scores_asset(conn_id: str, table: str) -> Asset:
    """The asset that an operator updates when it writes `table`, spelled as in its `destination_table`.

    It is named by connection id because the host is unknown while a DAG is parsed. Under any scheme but x-,
    Airflow would load every provider to check the URI.
    """
    return Asset(f"x-pca://{quote(conn_id.strip(), safe='')}/{quote(table.strip(), safe='')}")


def outlet(conn_id: Any, table: Any) -> Asset | AssetAlias:
    """What a task declares, given its arguments before they are rendered."""
    if all(isinstance(text, str) and text.strip() and "{" not in text for text in (conn_id, table)):
        return scores_asset(conn_id, table)
    return ANY_SCORES


def announce(context: Context, outlets: list[Any], written: Asset, result: Result) -> None:
    """Put the version and the counts on the event of every asset that the task declares."""
    extra = {name: getattr(result, name) for name in EVENT_FIELDS}
    extra["model_version"] = result.scored_version or result.model_version  # not a refit that was held back
    events = context["outlet_events"]
    for declared in outlets:
        if isinstance(declared, Asset):
            events[declared].extra.update(extra)
    if written not in outlets:
        events[ANY_SCORES].add(written, extra=extra)
