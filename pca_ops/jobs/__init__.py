"""One short function for each job. These are the Python API, and what the operators and the CLI call."""

from pca_ops.jobs.applying import check_drift, reconstruct, transform
from pca_ops.jobs.exporting import export_sql
from pca_ops.jobs.fitting import fit, fit_transform
from pca_ops.jobs.managing import list_models, load_model, promote, prune
from pca_ops.jobs.reporting import render_report

__all__ = [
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
