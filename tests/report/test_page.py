"""The page in a real browser: hard names, hard sizes and both themes."""

import numpy as np
import pytest

from tests.report.reading import chromium, report
from tests.support import oracle

pytestmark = pytest.mark.slow

MARKUP = "<img src=x>'&"  # short enough to be shown whole
# The charts' texts that stick out of their card, and the cards that stick out of the window.
OVERFLOWING = """() => [...document.querySelectorAll("svg text, .card")].filter(element => {
    const inner = element.getBoundingClientRect();
    const outer = (element.parentElement.closest(".card") ?? document.documentElement).getBoundingClientRect();
    return inner.left < outer.left || inner.right > outer.right;
}).map(element => element.id || element.textContent)"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def tab(browser):
    with browser.new_context() as context:
        yield context.new_page()


def test_names_and_values_stay_text_and_nothing_is_fetched(duck, tab):
    frame = oracle.table(300).rename(columns={"x0": MARKUP})
    frame["id"] = [f'"{MARKUP}{i}' for i in range(300)]
    frame[f"{MARKUP}label"] = np.where(frame.index % 3, MARKUP, "{{ 1 }}")
    frame["site"] = np.where(frame.index % 2, f'">{MARKUP}', "plain")
    duck.put("source", frame)
    named = {"model_name": MARKUP, "destination_table": MARKUP}
    duck.run(
        "fit_transform", **named, group_by="site", keep_columns=[f"{MARKUP}label"], top_contributors=3, n_components=2
    )
    duck.put("source", frame.assign(**{MARKUP: frame[MARKUP] + 1000}))
    duck.run("check_drift", model_name=MARKUP, on_drift="report")

    requests = []
    tab.on("request", lambda request: requests.append(request.url))
    tab.set_content(report(duck, **named).source, wait_until="load")
    assert tab.locator("img, script").count() == 0 and requests == []
    assert tab.inner_text("h1") == MARKUP
    for section in ("summary", "groups", "circle", "scores", "loadings", "outliers"):
        assert MARKUP in tab.text_content(f"#{section}")


def test_the_theme_is_the_systems_unless_one_is_set(duck, tab):
    def is_dark():
        colour = tab.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/g).map(Number)")
        return max(colour) < 64

    duck.put("source", oracle.table())
    duck.run("fit_transform")
    tab.set_content(report(duck).source)
    assert not is_dark()
    tab.emulate_media(color_scheme="dark")
    assert is_dark()
    tab.evaluate("document.documentElement.dataset.theme = 'light'")
    assert not is_dark()


def test_a_thousand_long_names_and_a_wild_row_fit_the_page(duck, tab):
    frame = oracle.table(300, 1000)
    frame.columns = ["id", *(f"{'反应釜出口温度' * 9 if j % 2 else 'OUTLET_temperature_' * 9}{j}" for j in range(1000))]
    duck.put("source", frame)
    duck.run("fit", n_components=40)
    frame.iloc[7, 1:] *= 1e9
    duck.put("source", frame)
    duck.run("transform", top_contributors=3)
    page = report(duck)
    assert len(page.source.encode()) < 6e6
    assert "of 1,000 features" in page.text("loadings")
    ordinary = [float(dot["cx"]) for i, dot in page.dots("scores").items() if i != 7]
    assert np.ptp(ordinary) > 200  # of about 480 across
    tab.set_content(page.source)
    for width in (420, 900, 1400):
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.evaluate(OVERFLOWING) == []


def test_two_thousand_groups_are_all_on_a_small_page(duck):
    frame = oracle.table(24_000, 3)
    duck.put("source", frame.assign(machine="machine " + (frame["id"] % 2000).astype(str)))
    duck.run("fit_transform", group_by="machine", n_components=2)
    page = report(duck)
    assert len(page.table("groups")) == len(page.marks("group-map", "circle", "dot")) == 2000
    assert len(page.source.encode()) < 6e6
