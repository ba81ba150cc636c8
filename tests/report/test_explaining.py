"""What is wrong, since when and why: planted faults, against what the page says of them."""

import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA

import pca_ops
from pca_ops.report import timeline
from tests.report.reading import figure, plain, report
from tests.support import format_1, oracle

START = pd.Timestamp("2024-03-01")


def sensors(n_rows=1440, seed=0):
    """Synthetic: six sensors on two hidden factors, four times an hour."""
    rng = np.random.default_rng(seed)
    mixing = np.array([[1, 1, 1, 0.1, 0.1, 0.1], [0.1, 0.1, 0.1, 1, 1, 1]])
    frame = pd.DataFrame(rng.normal(size=(n_rows, 2)) @ mixing + rng.normal(scale=0.2, size=(n_rows, 6)))
    return frame.add_prefix("x").assign(id=range(n_rows), seen=START + pd.to_timedelta(15 * frame.index, "min"))


def days(first, after):
    start, end = (str((START + timedelta(n)).date()) for n in (first, after))
    return {"time_column": "seen", "window_start": start, "window_end": end}


def with_fault(db, since="2024-03-12 06:00"):
    frame = sensors()
    frame.loc[frame["seen"] >= since, "x4"] += 4
    db.put("source", frame)
    db.run("fit", n_components=2, **days(0, 8))
    return frame


def test_a_fault_has_its_onset_and_its_cause(db):
    with_fault(db)
    db.run("transform", **days(0, 15))
    page, written = report(db), db.frame("SELECT * FROM scores")
    written["seen"] = pd.to_datetime(written["seen"])
    before = written[written["seen"] < "2024-03-12 06:00"]["is_outlier"].astype(bool).mean()
    told = f"Since 2024-03-12 06:00, 100.0% of the rows are flagged, against {before:.1%} in calm times."
    assert f"{told} Of 40 examined, all point to x4." in page.text("summary")
    assert {row[-1].split()[0] for row in page.table("outliers")} == {"x4"}

    hourly = written.groupby(written["seen"].dt.floor("h"))["spe"].agg(["mean", "max"])
    hourly /= db.value("SELECT spe_limit FROM pca_fit_stats")
    dots = page.marks("spe-over-time", "dot")
    assert [pd.Timestamp(dot["hover"].split("\n")[0]) for dot in dots] == list(hourly.index)
    shown = [list(map(figure, re.search("mean (.*), worst (.*)", dot["hover"]).groups())) for dot in dots]
    np.testing.assert_allclose(shown, hourly, rtol=0.006)
    assert np.corrcoef([float(dot["y"]) for dot in dots], np.log(hourly["max"]))[0, 1] < -0.9999
    (band,) = page.marks("spe-over-time", "band")
    assert sum(float(dot["x"]) > min(band["xs"]) for dot in dots) == 3 * 24 + 18


def test_each_version_is_judged_by_its_own_limits_over_time(duck):
    duck.put("source", sensors())
    for n_components, first in ((2, 0), (1, 8)):
        duck.run("fit", n_components=n_components, **days(0, 8))
        duck.run("transform", **days(first, first + 7))
    page = report(duck)
    assert "The rows of 2 versions" in page.text("spe-over-time") and "in calm times" not in page.text("summary")
    largest = duck.query(
        "SELECT max(spe / spe_limit) FROM scores JOIN pca_fit_stats ON model_version = pca_model_version "
        "GROUP BY date_trunc('hour', seen) ORDER BY date_trunc('hour', seen)"
    )
    shown = [figure(dot["hover"].split()[-1]) for dot in page.marks("spe-over-time", "dot")]
    np.testing.assert_allclose(shown, np.ravel(largest), rtol=0.006)


@pytest.mark.parametrize("kind", ["DATE", "TIMESTAMPTZ"])
@pytest.mark.parametrize("database", ["duck", "pg"])
def test_dates_and_zones_have_a_timeline_that_endless_times_stay_out_of(request, database, kind):
    db = request.getfixturevalue(database)
    db.put("plain", sensors(960))
    seen = f"CAST(CASE WHEN id = 5 THEN 'infinity' ELSE CAST(seen AS text) || '+00' END AS {kind})"
    db.execute(f"CREATE TABLE source AS SELECT id, x0, x1, x2, x3, x4, x5, {seen} AS seen FROM plain")
    db.run("fit_transform", n_components=2, time_column="seen")
    page = report(db)
    assert "seen, 2024-03-01 to 2024-03-11" in page.text("t2-over-time")
    assert len(page.marks("t2-over-time", "dot")) == (10 if kind == "DATE" else 240)


@pytest.mark.parametrize("seed", range(20))
def test_episodes_are_found_where_they_were_planted_and_nowhere_else(seed):
    def episodes(rates):
        flagged = rng.binomial(n_rows, rates)
        sums = [timeline.Sums(3600 * i, 1, n_rows, int(n), (1, 1), (1, 1)) for i, n in enumerate(flagged)]
        found = timeline.build("seen", 3600, sums, {1: (1, 1)}, 0.01).episodes
        return [
            (time - datetime(1970, 1, 1, tzinfo=UTC)) / timedelta(hours=1) for e in found for time in (e.start, e.end)
        ]

    rng = np.random.default_rng(seed)
    n_rows, rates = int(rng.choice([10, 50, 5000])), np.full(300, 0.01)
    assert episodes(rates) == []
    first, second = rng.integers(10, 60), rng.integers(200, 280)
    rates[first : first + 8], rates[second:] = 0.6, 0.5
    assert episodes(rates) == pytest.approx([first, first + 8, second, 300], abs=2)


def test_causes_are_those_that_top_contributors_would_store(db):
    frame = sensors(600).assign(id=lambda f: "o'k " + (f["id"] % 2).astype(str), site=lambda f: f.index % 3)
    for j in range(6):
        frame.loc[100 + j, f"x{j}"] += 5 + j
    db.put("source", frame)
    shared = {"key_columns": "id,seen", "n_components": 2, "group_by": "site", "robust": True}
    db.run("fit_transform", **shared)
    db.run("fit_transform", **shared, model_name="stored", destination_table="stored", top_contributors=3)
    found = report(db).table("outliers")
    assert found == report(db, model_name="stored").table("outliers")
    assert {str(frame["seen"][100 + j]): f"x{j}" for j in range(6)} == {r[1]: r[-1].split()[0] for r in found[:6]}


def test_a_cause_is_never_taken_from_a_row_that_has_changed(db):
    frame = sensors(400)
    frame.loc[7, "x1"] += 5
    frame.loc[9, "x5"] += 4
    db.put("source", frame)
    db.run("fit_transform", n_components=2)
    db.execute("UPDATE source SET x3 = 50 WHERE id = 7")
    page = report(db)
    causes = {row[0]: row[-1].split()[:1] for row in page.table("outliers")}
    assert (causes["7"], causes["9"]) == ([], ["x5"]) and "has changed in" in page.text("outliers")
    db.execute("ALTER TABLE source DROP COLUMN x0")
    assert "can't be read to find causes" in report(db).text("outliers")
    db.put("other", frame)
    db.execute("DROP TABLE source")
    assert "isn't in the model's database" in report(db).text("outliers")
    db.run("transform", sql="SELECT * FROM other", write_disposition="replace")
    assert "from a query can't be read back to find their causes. Score with top_contributors" in report(db).text(
        "outliers"
    )


def test_a_run_leads_with_its_own_window_and_counts(db):
    with_fault(db)
    calm, faulty = (db.run("transform", **days(day, day + 1)) for day in (9, 12))
    check = db.run("check_drift", on_drift="report", **days(12, 13))
    page = report(db, run_id=faulty.run_id)
    assert list(page.sections)[:2] == ["run", "summary"]
    assert "2024-03-13 to 2024-03-14 UTC" in page.text("run")
    assert "96 rows read 96 written 96 flagged (100.0%)" in page.text("run")
    assert page.dots("scores").keys() == set(range(12 * 96, 13 * 96))
    assert report(db, run_id=check.run_id).dots("scores").keys() == page.dots("scores").keys()
    earlier = report(db, run_id=calm.run_id).text("summary")
    assert "Of 96 scored rows of this run" in earlier and "Since" not in earlier and "drift" not in earlier

    db.run("fit_transform", n_components=3, **days(0, 15))
    page = report(db, run_id=faulty.run_id)
    assert "96 flagged" in page.text("run") and "later runs have replaced them" in page.text("scores")
    with pytest.raises(pca_ops.UserError, match="has no run 'absent'"):
        report(db, run_id="absent")
    with pytest.raises(pca_ops.UserError, match="used version 1, and model_version is 2"):
        report(db, run_id=faulty.run_id, model_version=2)


def test_drift_by_feature_says_since_when(db):
    frame = sensors()
    frame.loc[frame["seen"] >= "2024-03-12", "x4"] += 4
    frame.loc[frame["seen"].dt.day == 9, "x0"] = 0.0
    db.put("source", frame)
    db.run("fit", n_components=2, **days(0, 8))
    checks = {day: db.run("check_drift", on_drift="report", **days(day, day + 1)) for day in (12, 8, 9, 10, 11)}
    page = report(db)
    rows = {row[0]: row[1:3] for row in page.table("drifters")}
    ratio = db.value(f"SELECT ratio FROM pca_drift_features WHERE run_id = '{checks[12].run_id}' AND test = 'shifted'")
    assert next(iter(rows)) == "x4" and rows["x4"][0] == "since 2024-03-12"
    assert rows["x4"][1].startswith(f"shifted {ratio:.3g}×")
    assert rows["x0"][0] == "2024-03-09" and rows["x0"][1].startswith("stuck 0×")
    assert "Every check since 2024-03-12 has named x4" in page.text("summary")
    assert "x4" not in report(db, run_id=checks[10].run_id).text("drifters")


def test_a_candidate_is_set_against_the_current_version(duck):
    frame = with_fault(duck)
    duck.run("fit", n_components=2, promote=False, **days(12, 15))
    old, new = frame["x4"][: 8 * 96], frame["x4"][12 * 96 :]
    page = report(duck, model_version=2)
    assert list(page.sections)[:2] == ["summary", "changes"] and "version 1, the current one" in page.text("changes")
    name, *figures = page.table("changes")[0]
    expected = [old.mean(), new.mean(), old.std(), new.std(), (new.mean() - old.mean()) / old.std()]
    assert name == "x4" and list(map(figure, figures)) == pytest.approx(expected, rel=0.01)
    assert "changes" not in report(duck).sections
    duck.run("promote", model_version=2)
    assert report(duck).table("changes") == page.table("changes")


def test_each_name_in_the_circle_belongs_to_the_arrows_at_its_number(duck):
    frame = oracle.table(300, 14)
    frame.columns = ["id", *(f"outlet_temperature_of_reactor_{j}_after_the_second_cooler" for j in range(14))]
    duck.put("source", frame)
    duck.run("fit", n_components=2)
    page = report(duck)
    badges = {mark["class"].split()[1]: (float(mark["x"]), float(mark["y"])) for mark in page.marks("circle", "number")}
    places = np.array(list(badges.values()))
    assert np.sort(np.linalg.norm(places[:, None] - places, axis=2))[:, 1].min() >= 18  # their diameter
    key = dict(re.findall(r'<li><i class="(c\d)">(.*?)</li>', page.sections["circle"], re.DOTALL))
    arrows = page.marks("circle", "arrow")
    for arrow in arrows:
        colour, name = arrow["class"].split()[1], arrow["hover"].split(":")[0]
        assert [each for each, names in key.items() if name in names] == [colour]
        assert np.hypot(*np.subtract(badges[colour], (arrow["xs"][-2], arrow["ys"][-2]))) < 34
    assert len(arrows) >= 10 and {row[0] for row in page.table("loadings")} == set(frame.columns[1:])


def test_a_label_colours_the_scores_or_says_why_not(db):
    frame = sensors(300)
    frame = frame.assign(shop="shop " + (frame["id"] % 30).astype(str), note=frame["id"].astype(str) + "!", same="a")
    db.put("source", frame)

    def scores(label):
        db.run("fit_transform", n_components=2, keep_columns=label)
        page = report(db)
        return page.text("scores"), {i: dot["class"].split()[1] for i, dot in page.dots("scores").items()}

    text, styles = scores("shop")
    assert "The 10 commonest of 30 values have a colour" in text and len(set(styles.values())) == 11
    text, styles = scores("seen")
    assert styles == {i: f"q{i // 60}" for i in range(300)} and "2024-03-01 00:00 to 2024-03-01 14:45" in text
    assert "No colour: note has 300 values in these 300 rows; same has one value" in scores("note,same")[0]


def test_named_components_and_the_survey_statistics_are_shown(duck):
    frame = sensors(400).drop(columns="seen")
    frame = frame.assign(age=frame["x0"] + frame["x3"] ** 2, kind=np.where(frame["x4"] > 0, "a", "b"))
    duck.put("source", frame)
    survey = {"rotation": "promax", "supplementary_columns": "age,kind", "n_components": "parallel"}
    duck.run("fit_transform", component_names=["$\\frac$ 地位"], **survey)
    page, written = report(duck), duck.frame("SELECT * FROM scores ORDER BY id").iloc[:, 1:3]
    assert "$\\frac$ 地位 (" in page.text("scores") and "$\\frac$ 地位 ·" in page.text("summary")
    dots = page.dots("scores")
    assert np.corrcoef([float(dots[i]["x"]) for i in range(400)], written.iloc[:, 0])[0, 1] > 0.9999
    shown = {name: list(map(figure, cells[:2])) for name, *cells in page.table("supplementary")}
    assert shown["age"] == pytest.approx(written.corrwith(frame["age"]).tolist(), abs=0.0051)
    assert shown["kind=a"] == pytest.approx(written[frame["kind"] == "a"].mean().tolist(), abs=0.0051)
    for name, *cells in page.table("pattern"):
        weights = np.linalg.lstsq(written / written.std(), (frame[name] - frame[name].mean()) / frame[name].std())[0]
        assert list(map(figure, cells[:2])) == pytest.approx(weights, abs=0.0051)
    kmo = duck.value("SELECT kmo FROM pca_fit_stats")
    for told in (f"(KMO){kmo:.2f}", "p < 0.001", "Promax", "Horn's"):
        assert told in page.text("settings")


def test_an_imported_version_has_a_report(duck):
    frame = oracle.table()
    duck.put("source", frame)
    estimator = PCA(2).fit(frame.drop(columns="id"))
    pca_ops.save_model(pca_ops.Model.from_sklearn(estimator), url=duck.url, model_name="m")
    duck.run("transform")
    page = report(duck)
    assert "It was imported, after a fit on 200 rows" in page.text("summary") and len(page.dots("scores")) == 200
    assert page.table("versions")[0][3] == "imported" and "records only the components" in plain(page.source)


def test_where_no_cause_can_be_told_the_broken_relation_is_named(duck):
    frame = sensors(300).drop(columns=["seen", "x5"]).assign(x4=lambda f: f["x0"] + f["x1"])
    duck.put("source", frame)
    duck.run("fit", n_components=4)
    duck.execute("UPDATE source SET x4 = x4 + 0.1 WHERE id = 3")
    duck.run("transform")
    relation = re.search("breaks the relation between (.*?)\\. ", report(duck).text("outliers"))[1]
    assert set(re.findall(r"x\d", relation)) == {"x0", "x1", "x4"}


def test_causes_are_read_back_from_a_long_table(db):
    frame = sensors(300).drop(columns="id")
    frame.loc[50, "x2"] += 5
    db.put("source", frame.melt("seen", var_name="tag", value_name="reading"))
    db.run("fit_transform", key_columns="seen", pivot_column="tag", value_column="reading", n_components=2)
    worst = report(db).table("outliers")[0]
    assert (worst[0], worst[-1].split()[0]) == ("2024-03-01 12:30:00", "x2")


def test_a_check_of_registry_format_1_names_its_features_without_their_tests(lite):
    format_1.restore(lite)
    lite.execute(
        "UPDATE pca_runs SET result = json_set(result, '$.drifted', json('true'), '$.top_features', json('[\"x2\"]')) "
        "WHERE job = 'check_drift'"
    )
    page = report(lite, model_name="grouped")
    assert [(row[0], row[2]) for row in page.table("drifters")] == [("x2", "drift")]
    assert "records only the components that it keeps" in page.text("scree")
