"""The page in a real browser: hard names, hard sizes and both themes."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pandas as pd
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
    ordinary = [float(dot["x"]) for i, dot in page.dots("scores").items() if i != 7]
    assert np.ptp(ordinary) > 150  # of about 370 across
    tab.set_content(page.source)
    for width in (420, 900, 1400):
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.evaluate(OVERFLOWING) == []


def test_two_thousand_groups_are_all_on_a_small_page(duck):
    frame = oracle.table(24_000, 3)
    duck.put("source", frame.assign(machine="machine " + (frame["id"] % 2000).astype(str)))
    duck.run("fit_transform", group_by="machine", n_components=2)
    page = report(duck)
    assert len(page.table("groups")) == len(page.marks("group-map", "dot")) == 2000
    assert len(page.source.encode()) < 6e6


# The size on the screen of the smallest text, and the charts' texts that cover one another.
LEGIBILITY = """() => {
    const size = e => parseFloat(getComputedStyle(e).fontSize) * (e.getScreenCTM?.().a ?? 1);
    const all = [...document.querySelectorAll("main *:not(title)")]
        .filter(e => !e.children.length && e.textContent.trim());
    const texts = [...document.querySelectorAll(":is(.xtick, .ytick) text")].map(e => [e, e.getBoundingClientRect()]);
    const meet = (a, b) => a.left < b.right && b.left < a.right && a.top + 2 < b.bottom && b.top + 2 < a.bottom;
    const covered = texts.filter(([e, a]) => texts.some(([other, b]) => other !== e && meet(a, b)));
    return [Math.min(...all.map(size)), covered.map(([e]) => e.textContent)];
}"""


def test_all_text_is_legible_at_any_width(duck, tab):
    frame = oracle.table(2000).assign(site=lambda f: f["id"] % 2)
    frame["seen"] = pd.Timestamp("2024-01-25") + pd.to_timedelta(10 * frame["id"], "min")
    frame.loc[1900:, "x1"] *= 300
    duck.put("source", frame)
    window = {"time_column": "seen", "window_start": "2024-01-25", "window_end": "2024-02-05"}
    duck.run("fit", group_by="site", n_components=2, **window)
    run = duck.run("transform", **window | {"window_end": "2024-03-01"})
    duck.run("check_drift", on_drift="report")
    tab.set_content(report(duck, run_id=run.run_id).source)
    assert tab.locator("svg").count() == 8
    for width in (320, 360, 375, 414, 480, 600, 768, 901, 1000, 1100, 1280, 1920):
        tab.set_viewport_size({"width": width, "height": 800})
        smallest, covered = tab.evaluate(LEGIBILITY)
        assert smallest >= 11 and covered == [] and tab.evaluate(OVERFLOWING) == [], width


def test_a_page_is_the_same_on_any_thread_and_under_any_matplotlib_settings(duck):
    duck.put("source", oracle.table())
    duck.run("fit_transform", n_components=2)
    plain = report(duck).source
    with matplotlib.rc_context({"text.usetex": True, "svg.fonttype": "path", "font.size": 30}):
        with ThreadPoolExecutor(3) as pool:
            assert set(pool.map(lambda _: report(duck).source, range(3))) == {plain}
        assert matplotlib.rcParams["font.size"] == 30


def test_matplotlib_is_loaded_only_to_draw():
    probe = "import sys, pca_ops.cli, pca_ops.jobs.reporting; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", probe]).returncode == 0
