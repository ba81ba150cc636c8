"""What a task leaves for people beside its result: where its report is, or why it failed."""

from __future__ import annotations

import textwrap
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pca_airflow import TAB, arguments
from pca_ops.spec.errors import DriftError, PCAError

if TYPE_CHECKING:
    from airflow.sdk import Context

    from pca_ops.spec.result import Result

REPORT_KEY = "pca_report"
ERROR_KEY = "pca_error"
LOG_WIDTH = 80  # the log view doesn't wrap its lines


def point_to_report(context: Context, connections: dict[str, Any], given: dict[str, Any], result: Result) -> None:
    """For later tasks. The tab doesn't read it, since an XCom can be edited."""
    from airflow.providers.common.compat.sdk import redact

    ti: Any = context["ti"]
    page = urlsplit(ti.log_url)
    named = ("model_name", "model_version", "destination_schema", "destination_table")
    pointer = connections | {
        "hook_params": redact(connections["hook_params"]),
        "registry_schema": arguments.registry_schema(given),
        **{name: getattr(result, name) for name in named},
        "path": f"{page.path}/plugin/{TAB}?{page.query}",
    }
    ti.xcom_push(REPORT_KEY, pointer)


def explain(context: Context, error: PCAError, log: Any) -> None:
    """End the log with the message and its fix, and fold away the traceback that Airflow adds."""
    from airflow.providers.common.compat.sdk import redact

    message = str(redact(str(error)))
    for line in textwrap.wrap(message, LOG_WIDTH, break_long_words=False, break_on_hyphens=False):
        log.error("%s", line)
    if not isinstance(error, DriftError):  # which has a report
        with suppress(Exception):  # Airflow refuses XComs from a task that was stopped
            context["ti"].xcom_push(ERROR_KEY, {"message": message})
    log.info("::group::Traceback")
