"""The job that draws a model version as one page."""

from pca_ops import report
from pca_ops.jobs import files
from pca_ops.jobs.session import Session, job
from pca_ops.registry import models
from pca_ops.report.facts import gather
from pca_ops.spec import ReportSpec


@job(ReportSpec, writes=False)
def render_report(session: Session, spec: ReportSpec) -> str:
    """A model version as one self-contained HTML page, which is also written to `output` if that is given."""
    session.run.progress("Reading", 0, None)  # tells a caller with a deadline that the database has answered
    model = models.load(session.registry, spec.model_name, spec.model_version)
    facts = gather(session.registry, model, spec.destination_table, spec.color_by, spec.group_key)
    session.registry.db.close()  # a job may be waiting for the file
    page = report.page(facts, colour_was_asked=bool(spec.color_by))
    if spec.output:
        files.write(spec.output, page)
    return page
