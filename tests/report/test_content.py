"""What the report says and draws, against scikit-learn and the tables as another client reads them."""

import duckdb
import numpy as np
import pandas as pd
import pytest

import pca_ops
from tests.report.reading import figure, report
from tests.support import oracle
from tests.support.oracle import Oracle


def excess(rows, t2_limit, spe_limit):
    return np.maximum(rows["hotelling_t2"] / t2_limit, rows["spe"] / spe_limit)


def test_the_report_agrees_with_scikit_learn(db):
    frame = oracle.table(400)
    frame["label"] = np.where(frame["x0"] > frame["x0"].median(), "high", "low")
    frame.loc[:2, "x1"] = np.nan
    frame.loc[50, "x3"] += 8 * frame["x3"].std()
    db.put("source", frame)
    db.run("fit_transform", n_components=2, keep_columns="label", top_contributors=2)
    page, whole = report(db), frame.dropna()
    matrix = oracle.features(whole)
    expected = Oracle(matrix, 2)
    ratios = expected.pca.explained_variance_ratio_
    written = db.frame("SELECT * FROM scores WHERE spe IS NOT NULL").set_index("id")
    flagged = written[written["is_outlier"].astype(bool)]

    summary = page.text("summary")
    assert f"2 components keep {ratios.sum():.1%} of the variance of 5 features." in summary
    assert "The fit used 397 rows; 3 were skipped for missing values." in summary
    assert f"{len(flagged)} ({len(flagged) / 397:.1%}) are flagged as outliers; 3 more could not be scored" in summary

    bars = page.marks("scree", "bar")
    second, spectrum = bars[1], Oracle(matrix).pca.explained_variance_ratio_
    assert [bar["class"] for bar in bars] == ["bar c0"] * 2 + ["bar rest"] * 3
    assert second["hover"] == f"PC2: {ratios[1]:.1%}, cumulative {ratios.sum():.1%}"
    heights = np.array([np.ptp(bar["ys"]) for bar in bars])
    np.testing.assert_allclose(heights / heights.sum(), spectrum, atol=1e-4)

    correlations = np.corrcoef(matrix.T, oracle.scores(written.loc[whole["id"]]).T)[:5, 5:]
    heat = {name: list(map(figure, cells)) for name, *cells in page.table("loadings")}
    shown = np.array([heat[f"x{j}"] for j in range(5)])
    np.testing.assert_allclose(shown[:, :2], correlations, atol=0.0051)
    np.testing.assert_allclose(shown[:, 2], 100 * (correlations**2).sum(axis=1), atol=0.051)
    assert f"PC1 · {ratios[0]:.1%} rises with x{correlations[:, 0].argmax()} " in summary
    assert len(page.marks("circle", "arrow")) == 5

    dots = page.dots("scores")
    assert dots.keys() == set(whole["id"])
    across, up = (np.array([float(dots[i][axis]) for i in written.index]) for axis in ("x", "y"))
    assert np.corrcoef(across, written["pc_1"])[0, 1] > 0.9999 and np.corrcoef(up, written["pc_2"])[0, 1] < -0.9999
    assert {(written["label"][i], dot["class"].split()[1]) for i, dot in dots.items()} == {
        ("high", "c0"),
        ("low", "c1"),
    }

    upright, level = page.marks("limits", "limit")
    dots = page.dots("limits")
    beyond = {i for i, d in dots.items() if float(d["x"]) > upright["xs"][0] or float(d["y"]) < level["ys"][0]}
    assert beyond == {i for i, dot in dots.items() if "alarm" in dot["class"]} == set(flagged.index)

    worst = excess(flagged, *db.query("SELECT fitted_t2_limit, fitted_spe_limit FROM pca_fit_stats")[0]).nlargest(20)
    rows = page.table("outliers")
    assert [int(row[0]) for row in rows] == list(worst.index) and worst.index[0] == 50
    assert figure(rows[0][3]) == pytest.approx(expected.spe(matrix)[47], abs=0.0051)
    assert rows[0][-1].split() == [written["top_feature_1"][50], written["top_feature_2"][50]]


@pytest.mark.parametrize("has_ties", [False, True])
def test_the_sample_covers_the_table_and_has_the_worst_rows(db, has_ties):
    frame = oracle.table(12_000, 3)
    if has_ties:
        frame[["x0", "x1", "x2"]] = np.random.default_rng(0).integers(3, size=(len(frame), 3)).astype(float)
    frame.loc[11_999, "x0"] += 30 * frame["x0"].std()
    db.put("source", frame)
    db.run("fit_transform", n_components=2)
    drawn = np.array(list(report(db).dots("scores")))
    assert 11_999 in drawn
    for parts in (drawn // 1200, drawn % 10):
        assert np.bincount(parts) == pytest.approx([250] * 10, rel=0.3)


def test_groups_are_listed_and_judged_by_their_own_limits(db):
    frame = oracle.table(1201, 4)
    frame["site"] = np.array(["o'clock 100%", "北京:a\\b", None])[frame["id"] % 3]
    frame["is_new"] = frame["id"] % 4 == 0
    frame.loc[1200, "site"] = "too small"
    db.put("source", frame)
    db.run("fit_transform", group_by="site,is_new", n_components=2, alpha=0.05)
    written = db.frame("SELECT * FROM scores WHERE spe IS NOT NULL")
    sites = written["site"].map({"o'clock 100%": '"o\'clock 100%"', "北京:a\\b": '"北京:a\\\\b"'}).fillna("null")
    written["group_key"] = "[" + sites + ', "' + written["is_new"].astype(bool).astype(str).str.lower() + '"]'
    written = written.merge(db.frame("SELECT * FROM pca_fit_stats"), on="group_key").set_index("id")
    outliers = written["is_outlier"].astype(int).groupby(written["group_key"]).sum()
    assert len(outliers) == 6

    page = report(db)
    assert f"the group {outliers.idxmax()}, which has the most outliers" in page.text("summary")
    assert "1 was left out, in groups too small" in page.text("summary")
    assert {row[0]: int(row[-1]) for row in page.table("groups")} == outliers.to_dict()
    worst = excess(written, written["fitted_t2_limit"], written["fitted_spe_limit"]).nlargest(20)
    assert [int(row[0]) for row in page.table("outliers")] == list(worst.index)
    for key, rows in written.groupby("group_key"):
        page, flagged = report(db, group_key=key), rows[rows["is_outlier"].astype(bool)]
        assert page.dots("scores").keys() == set(rows.index)
        own = excess(flagged, flagged["fitted_t2_limit"], flagged["fitted_spe_limit"]).nlargest(20)
        assert [int(row[0]) for row in page.table("outliers")] == list(own.index)


def test_groups_of_any_type_find_their_rows(db):
    kinds = {"on_day": "DATE", "price": "DECIMAL(6, 2)", "line": "INTEGER", "dose": "DOUBLE PRECISION"}
    db.put("source", oracle.table(60, 3))
    db.execute(
        *(f"ALTER TABLE source ADD COLUMN {name} {kind}" for name, kind in kinds.items()),
        "UPDATE source SET on_day = '2024-01-01', price = 1.5, line = -1, dose = 0.1",
        "UPDATE source SET on_day = '2024-01-02', price = 2, line = 7, dose = 2 WHERE id >= 40",
    )
    db.run("fit_transform", group_by=list(kinds), n_components=2)
    for key, n_rows in db.query("SELECT group_key, n_rows FROM pca_fit_stats"):
        assert len(report(db, group_key=key).dots("scores")) == n_rows


def test_drift_and_versions_are_those_recorded(db):
    frame = oracle.table(300, 4)
    db.put("source", frame)
    db.put("shifted", frame.assign(x2=frame["x2"] + 4 * frame["x2"].std()))
    db.run("fit", n_components=2)
    checks = [db.run("check_drift", source_table=table, on_drift="report") for table in ("source", "shifted")]
    db.run("fit", n_components=3, promote=False)

    page = report(db)
    assert "found drift, led by x2" in page.text("summary")
    ratios = [[figure(cell) for cell in row[2:4]] for row in page.table("checks")]
    np.testing.assert_allclose(ratios, [[check.t2_ratio, check.spe_ratio] for check in checks[::-1]], atol=0.0051)
    assert len(page.marks("drift", "band")) == 1 and len(page.marks("drift", "knot")) == 4
    shares = np.cumsum(Oracle(oracle.features(frame)).pca.explained_variance_ratio_)
    history = [(row[0], row[5], row[6]) for row in page.table("versions")]
    assert history == [("2", "3", f"{shares[2]:.1%}"), ("1 current", "2", f"{shares[1]:.1%}")]
    assert "drift" not in report(db, model_version=2).text("summary")


def test_missing_scores_are_explained(db):
    db.put("source", oracle.table())
    db.run("fit")
    page = report(db)
    assert "No rows have been scored" in page.text("scores") and "No drift check" in page.text("drift")
    assert len(page.table("loadings")) == 5
    db.run("transform")
    db.run("fit_transform")
    assert "later runs have replaced them" in report(db, model_version=1).text("scores")
    db.execute("DROP TABLE scores")
    assert "was dropped" in report(db).text("scores")
    assert "was dropped" in report(db, destination_table="scores").text("scores")


@pytest.mark.parametrize("database", ["duck", "pg", "pgvector"])
@pytest.mark.slow
def test_array_scores_are_drawn_like_columns(request, database):
    db = request.getfixturevalue(database)
    db.put("source", oracle.table(100, 4))
    vectors = f"SELECT id, ARRAY[x0, x1, x2, x3]{'::vector(4)' if database == 'pgvector' else ''} AS v FROM source"
    db.run("fit_transform", sql=vectors, n_components=3)
    db.run("transform", sql=vectors, destination_table="arrays", scores_as="array")
    columns, arrays = report(db, destination_table="scores").dots("scores"), report(db).dots("scores")
    assert len(arrays) == 100 and "arrays" in report(db).text("summary")
    for axis in ("x", "y"):
        assert [float(arrays[i][axis]) for i in range(100)] == pytest.approx(
            [float(columns[i][axis]) for i in range(100)], abs=0.11
        )


@pytest.mark.parametrize(("n_components", "n_limits"), [(1, 2), (4, 1)])
def test_one_component_and_no_spe_limit(db, n_components, n_limits):
    db.put("source", oracle.table(50, 4))
    db.run("fit_transform", n_components=n_components)
    page = report(db)
    assert len(page.dots("scores")) == len(page.dots("limits")) == 50
    assert len(page.marks("limits", "limit")) == n_limits
    assert ("A circle needs two components" in page.text("circle")) == (n_components == 1)


def test_the_way_of_fitting_is_shown(duck):
    frame = oracle.table(1200, 4)
    frame = frame.assign(w=1 + frame["id"] % 3, kind=np.where(frame["x0"] > frame["x0"].mean(), "a", "b"))
    duck.put("source", frame.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(frame["id"] % 2, "D")))
    variants = {"rotation": "varimax", "whiten": True, "limits": "empirical", "n_components": "kaiser"}
    duck.run("fit_transform", weight_column="w", categorical_columns="kind", **variants)
    page = report(duck)
    for told in ("Weightsw", "kind (2 levels)", "FAMD", "Varimax", "Whitened", "held-out rows", "Kaiser's rule"):
        assert told in page.text("settings")
    assert {"kind=a", "kind=b"} < {row[0] for row in page.table("loadings")}

    for day in (1, 2):
        window = {"time_column": "day", "window_start": f"2024-01-0{day}", "window_end": f"2024-01-0{day + 1}"}
        duck.run("fit", model_name="rolling", rolling_windows=7, **window)
    page = report(duck, model_name="rolling")
    assert "1,200 rows from 2 rolling windows" in page.text("summary")
    assert "2024-01-01 to 2024-01-03" in page.text("settings")


def test_the_colour_is_the_first_kept_column_that_suits(duck):
    frame = oracle.table(200)
    duck.put("source", frame.assign(note=frame["id"].astype(str), price=frame["id"] / 2, kind=frame["id"] % 3))
    duck.run("fit_transform", keep_columns="note,price,kind")

    def styles(**arguments):
        return {i: dot["class"].split()[1] for i, dot in report(duck, **arguments).dots("scores").items()}

    assert styles() == {i: f"c{i % 3}" for i in range(200)}
    assert styles(color_by="price") == {i: f"q{i // 40}" for i in range(200)}
    assert list(styles(color_by="note").values()).count("rest") == 190


def test_rebuilt_features_give_way_to_the_scores(duck):
    duck.put("source", oracle.table())
    duck.run("fit_transform")
    duck.run("reconstruct", destination_table="rebuilt")
    assert "200 scored rows in main.scores" in report(duck, destination_table="rebuilt").text("summary")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"destination_table": "source"}, "holds no scores of model 'm'"),
        ({"color_by": "colour"}, "color_by: there is no column 'colour'"),
        ({"group_key": "a"}, "fitted without group_by"),
        ({"output": "."}, "output: . can't be written"),
    ],
)
def test_a_wrong_argument_is_named(duck, arguments, message):
    duck.put("source", oracle.table())
    duck.run("fit_transform")
    with pytest.raises(pca_ops.UserError, match=message):
        report(duck, **arguments)


def test_the_page_is_written_and_the_database_is_untouched(db, tmp_path):
    db.put("source", oracle.table().rename(columns={"x0": "温度"}))
    db.run("fit_transform")
    before = db.snapshot()
    assert report(db, output=tmp_path / "page.html").source == (tmp_path / "page.html").read_text("utf-8")
    assert db.snapshot() == before


def test_a_duckdb_file_is_free_while_the_page_is_drawn(duck, monkeypatch):
    def write_in_place_of_drawing(*_, **__):
        with duckdb.connect(duck.parts.database) as connection:  # fails while a read-only connection is open
            return connection.sql("SELECT 'free'").fetchall()[0][0]

    duck.put("source", oracle.table())
    duck.run("fit_transform")
    monkeypatch.setattr("pca_ops.report.page", write_in_place_of_drawing)
    assert report(duck).source == "free"
