"""One operator for each job. Their arguments are the job's own, with connection ids in place of URLs."""

from pca_airflow.base import PCAOperator
from pca_ops import spec


class PCAFitOperator(PCAOperator):
    """Fit a model, and store it as a new version."""

    job = "fit"
    spec_class = spec.FitSpec


class PCATransformOperator(PCAOperator):
    """Score rows with a stored model."""

    job = "transform"
    spec_class = spec.TransformSpec


class PCAFitTransformOperator(PCAOperator):
    """Fit a new version and score the same rows, reading them once. Model and scores commit together."""

    job = "fit_transform"
    spec_class = spec.FitTransformSpec


class PCADriftCheckOperator(PCAOperator):
    """Compare rows with a stored model. The result reaches XCom even when drift fails the task."""

    job = "check_drift"
    spec_class = spec.DriftSpec


class PCAPromoteOperator(PCAOperator):
    """Make a version the current one, also to roll back. Nothing is rescored."""

    job = "promote"
    spec_class = spec.PromoteSpec


class PCAReconstructOperator(PCAOperator):
    """Rebuild the features from the kept components, under their own names and in their own units."""

    job = "reconstruct"
    spec_class = spec.ReconstructSpec
