"""Principal component analysis on warehouse tables: exact, atomic and flat in memory.

Names load on first use, so that parsing a DAG or printing the CLI's help imports no maths.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pca_ops.errors import DriftError, PCAError, TransientError, UserError
    from pca_ops.jobs import (
        check_drift,
        export_sql,
        fit,
        fit_transform,
        list_models,
        load_model,
        promote,
        prune,
        reconstruct,
        render_report,
        transform,
    )
    from pca_ops.model import Model
    from pca_ops.result import Result
    from pca_ops.run import Run

__all__ = [
    "DriftError",
    "Model",
    "PCAError",
    "Result",
    "Run",
    "TransientError",
    "UserError",
    "check_drift",
    "export_sql",
    "fit",
    "fit_transform",
    "list_models",
    "load_model",
    "promote",
    "prune",
    "reconstruct",
    "render_report",
    "transform",
]

_HOMES = {"Model": "model", "Result": "result", "Run": "run"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'pca_ops' has no attribute {name!r}")
    home = "errors" if name.endswith("Error") else _HOMES.get(name, "jobs")
    return getattr(import_module(f"pca_ops.{home}"), name)


def __dir__() -> list[str]:
    return __all__
