"""The route behind the report tab.

The API server can open any connection, whoever asks. So a request names only a task instance, and the
connection, model and table come from what that task left in XCom.
"""

import hashlib
import json
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Timer
from typing import Any

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import requires_access_dag
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from fastapi import Depends, FastAPI
from fastapi.responses import HTMLResponse

from pca_airflow.base import REPORT_KEY
from pca_airflow.hook import PCAHook
from pca_ops.errors import Cancelled, PCAError, UserError
from pca_ops.run import Run

SECONDS_TO_OPEN = 6  # longer than this, and a job is holding the database
SECONDS_TO_READ = 60

# Follows the theme of Airflow's page, and makes each group a link to its own charts.
SCRIPT = """
const root = document.documentElement, host = parent.document.documentElement;
const follow = () => root.dataset.theme = host.classList.contains("dark") ? "dark" : "light";
if (host !== root) {
  follow();
  new MutationObserver(follow).observe(host, {attributeFilter: ["class"]});
}
root.dataset.live = "";
addEventListener("click", event => {
  const group = event.target.closest("[data-group]"), url = new URL(location);
  if (!group || String(getSelection())) return;
  url.searchParams.set("group", group.dataset.group);
  location.replace(url);
});
"""
_SCRIPT_HASH = b64encode(hashlib.sha256(SCRIPT.encode()).digest()).decode()
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'sha256-{_SCRIPT_HASH}'; style-src 'unsafe-inline'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
    ),
}

app = FastAPI(openapi_url=None)  # which would be open to anyone
_MAY_READ = [Depends(requires_access_dag("GET")), Depends(requires_access_dag("GET", DagAccessEntity.XCOM))]


@app.get("/report/{dag_id}", dependencies=_MAY_READ)
def report(dag_id: str, run_id: str, task_id: str, map_index: str = "", group: str | None = None) -> HTMLResponse:
    # For a task that isn't mapped, the UI leaves its placeholder in the URL.
    index = int(map_index) if map_index.isdecimal() and len(map_index) < 10 else -1
    try:
        if not (run_id and task_id and (pointer := _pointer(dag_id, run_id, task_id, index))):
            return _notice("This task has no result yet. Its report appears here once it has run.", 404)
        return _page(_render(pointer, group))
    except Cancelled:
        return _notice("The database is busy, probably with a running task. Reload this page in a moment.", 503)
    except PCAError as error:
        return _notice(f"The report can't be shown. {error}", 409 if isinstance(error, UserError) else 503)


def _pointer(dag_id: str, run_id: str, task_id: str, map_index: int) -> dict[str, Any] | None:
    query = XComModel.get_many(dag_ids=dag_id, run_id=run_id, task_ids=task_id, map_indexes=map_index, key=REPORT_KEY)
    with create_session() as session:
        entry = session.scalars(query.limit(1)).first()
        value = entry and entry.value
    if isinstance(value, str) and value.startswith("{"):
        value = json.loads(value)
    if value is not None and not isinstance(value, dict):
        raise UserError(f"The XCom {REPORT_KEY} is in a backend that only workers read. Use `pca-ops report`.")
    return value


def _render(pointer: dict[str, Any], group: str | None) -> str:
    from pca_ops.jobs.reporting import render_report
    from pca_ops.warehouse.schema import TableName

    elsewhere = pointer["registry_conn_id"] or pointer["destination_conn_id"]
    hook = PCAHook(elsewhere) if elsewhere else PCAHook(pointer["conn_id"], pointer["hook_params"])
    table = TableName(pointer["destination_schema"], pointer["destination_table"])
    with _impatient_run() as run:
        return render_report(
            url=hook.get_url(),
            **{name: pointer[name] for name in ("registry_schema", "model_name", "model_version")},
            destination_table=str(table) if table.name and not pointer["registry_conn_id"] else None,
            group_key=group,
            run=run,
        )


@contextmanager
def _impatient_run() -> Iterator[Run]:
    """A job waits an hour for a locked file. A page gives up soon, unless the database has begun to answer."""
    run: Run = Run(on_progress=lambda *_: waiting.cancel())
    waiting, reading = Timer(SECONDS_TO_OPEN, run.cancel), Timer(SECONDS_TO_READ, run.cancel)
    waiting.start()
    reading.start()
    try:
        yield run
    finally:
        waiting.cancel()
        reading.cancel()


def _notice(sentence: str, status: int) -> HTMLResponse:
    from pca_ops.report import notice

    return _page(notice(sentence), status)


def _page(html: str, status: int = 200) -> HTMLResponse:
    return HTMLResponse(html.replace("</head>", f"<script>{SCRIPT}</script></head>", 1), status, HEADERS)
