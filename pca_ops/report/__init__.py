"""A stored model as one HTML page, with no script and no outside request.

`gathering` reads the database into `facts`. The other modules turn facts into sentences, tables and `charts`,
and the templates put those on the page.
"""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from pca_ops.report import changes, figures, groups, loadings, sentences, words
from pca_ops.report.colours import colours
from pca_ops.report.facts import Facts
from pca_ops.report.records import checked_time


def page(facts: Facts, *, colour_was_asked: bool = False) -> str:
    from pca_ops.report import charts  # and with them matplotlib, which is slow to load

    return (
        _templates()
        .get_template("report.html")
        .render(
            facts=facts,
            model=facts.model,
            scores=facts.scores,
            colours=colours(facts.scores, asked=colour_was_asked),
            changes=facts.rival and changes.between(facts.model, facts.rival),
            charts=charts,
        )
    )


def notice(sentence: str, link: tuple[str, str] | None = None) -> str:
    """A page that says why there is no report. `link` is a text and an address."""
    return _templates().get_template("notice.html").render(sentence=sentence, link=link)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__name__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    for name in ("counted", "duration", "fixed", "moment", "name", "number", "percent", "signed", "text"):
        templates.filters[name] = getattr(words, name)
    templates.filters |= {"whole": "{:,}".format, "checked_time": checked_time}
    templates.globals |= {"figures": figures, "groups": groups, "loadings": loadings, "sentences": sentences}
    return templates
