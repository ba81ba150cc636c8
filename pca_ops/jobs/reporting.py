"""The job that draws a model version as one page."""

from functools import partial

from pca_ops import report
from pca_ops.jobs import causes, files
from pca_ops.jobs.session import Session, job
from pca_ops.report.gathering import gather
from pca_ops.spec.jobs import ReportSpec


@job(ReportSpec, writes=False)
def render_report(session: Session, spec: ReportSpec) -> str:
    """A model version as one self-contained HTML page, which is also written to `output` if that is given."""
    session.run.progress("Reading", 0, None)  # tells a caller with a deadline that the database has answered
    facts = gather(session.registry, spec, partial(causes.explain, session))
    session.registry.db.close()  # a job may be waiting for the file
    page = report.page(facts, colour_was_asked=bool(spec.color_by))
    if spec.output:
        files.write(spec.output, page)
    return page
