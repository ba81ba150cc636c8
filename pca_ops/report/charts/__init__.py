"""The report's charts. Only this package imports matplotlib, and only a page that is being drawn imports it."""

from pca_ops.report.charts.history import drift, over_time
from pca_ops.report.charts.model import circle, scree
from pca_ops.report.charts.rows import group_map, outlier_map, scores

__all__ = ["circle", "drift", "group_map", "outlier_map", "over_time", "scores", "scree"]
