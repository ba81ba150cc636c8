"""A stored model as one HTML page, with no script and no outside request.

`facts` reads the database, and nothing else here touches it.
"""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from pca_ops.report import model_charts, row_charts, words
from pca_ops.report.colours import colours
from pca_ops.report.facts import Facts, checked_time


def page(facts: Facts, *, colour_was_asked: bool = False) -> str:
    return (
        _templates()
        .get_template("report.html")
        .render(
            facts=facts,
            model=facts.model,
            scores=facts.scores,
            colours=colours(facts.scores.points, asked=colour_was_asked),
            model_charts=model_charts,
            row_charts=row_charts,
            words=words,
        )
    )


def notice(sentence: str) -> str:
    """A page that says why there is no report."""
    return _templates().get_template("notice.html").render(sentence=sentence)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__name__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    for name in ("counted", "fixed", "moment", "percent", "shorten", "signed", "text"):
        templates.filters[name] = getattr(words, name)
    templates.filters |= {"whole": "{:,}".format, "checked_time": checked_time}
    return templates
