"""Identifiers, sentinels, gaps, transforms and changing types, through whole jobs."""

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import PowerTransformer

from pca_ops import DriftError
from pca_ops.fitting.screening import is_named_as_identifier
from tests.support import oracle
from tests.support.oracle import Oracle

FIVE = [f"x{j}" for j in range(5)]


def written(db, table="scores"):
    return db.frame(f"SELECT * FROM {table} ORDER BY id")


@pytest.mark.parametrize(
    "name",
    ["CustomerID", "customerId", "customer id", "Customer-ID", "customerid", "ID_customer", "userID2", "zip_code"],
)
def test_an_identifier_however_spelt(name):
    assert is_named_as_identifier(name, holds_integers=True)


@pytest.mark.parametrize(
    "name", ["paid", "amount_paid", "Humid", "uric_acid", "liquid", "bid", "width", "idle_time", "grid"]
)
def test_a_word_that_only_ends_like_one(name):
    assert not is_named_as_identifier(name, holds_integers=True)


def test_identifiers_and_counters_are_left_out_and_honest_columns_are_not(db, caplog):
    random, n = np.random.default_rng(0), 300
    meaningless = {
        "CustomerID": random.integers(0, 50, n),
        "row": random.permutation(n) + 1000,
        "tick": np.delete(np.arange(n + 9), slice(5, 14)) * 60.0,
        "invoice_no": random.choice(10**6, n, replace=False),
    }
    honest = {
        "PipeID": random.normal(30, 1, n),
        "odometer": random.integers(1, 90, n).cumsum(),
        "trend": np.linspace(0, 1, n),
        "refund": random.exponential(50, n) * (random.random(n) < 0.1),
        "valve": random.integers(0, 2, n),
        "price": random.choice([199, 499, 999], n),
    }
    db.put("source", frame := oracle.table(n).assign(**meaningless, **honest))

    with caplog.at_level("INFO", "pca_ops"):
        db.run("fit_transform", n_components=2)

    assert db.run("load_model").features == [*FIVE, *honest]
    assert "identifiers or counters: 'CustomerID', 'row', 'tick', 'invoice_no'" in caplog.text
    matrix = frame[[*FIVE, *honest]].to_numpy(float)
    Oracle(matrix, 2).check(written(db), matrix)


def test_a_refit_keeps_the_choice_for_the_columns_that_it_saw(duck):
    duck.put("source", oracle.table().assign(row=np.arange(200), visits=np.arange(200) ** 2 % 17))
    duck.run("fit")
    duck.execute("UPDATE source SET row = row % 7, visits = id")
    duck.run("fit")
    assert duck.run("load_model").features == [*FIVE, "visits"]
    duck.run("fit", feature_columns="x0,x1,x2,row,id")
    assert duck.run("load_model").features == ["x0", "x1", "x2", "row", "id"]


@pytest.mark.parametrize("kind", ["DOUBLE", "FLOAT"])
def test_rounding_noise_is_a_constant(duck, kind):
    shares = np.random.default_rng(0).dirichlet(np.ones(7), 200).astype(float if kind == "DOUBLE" else np.float32)
    duck.put("source", frame := oracle.table().assign(total=sum(shares.T).astype(float)))
    duck.execute(f"ALTER TABLE source ALTER total TYPE {kind}")
    assert frame["total"].nunique() > 1
    duck.run("fit_transform", n_components=2)
    Oracle(oracle.features(frame), 2).check(written(duck), oracle.features(frame))
    assert duck.run("check_drift").drifted is False


def test_a_broken_exact_relation_is_flagged(duck):
    def sums(seed):
        frame = (
            pd.DataFrame(np.random.default_rng(seed).normal(50, 9, (1000, 3))).add_prefix("x").reset_index(names="id")
        )
        return frame.assign(total=frame["x0"] + frame["x1"] + frame["x2"])

    duck.put("source", sums(0))
    duck.run("fit")
    duck.put("source", sums(1))
    duck.execute("UPDATE source SET total = total + 0.01 WHERE id < 20")
    duck.run("transform")
    flags = written(duck)["is_outlier"]
    assert flags[:20].all() and flags[20:].mean() < 0.025
    assert duck.run("check_drift", on_drift="report").drifted


@pytest.mark.parametrize(("value", "more"), [(-9999, {}), (99999, {"transforms": {"*": "asinh"}}), (-999.9, {})])
def test_a_sentinel_is_refused_until_it_is_settled(db, value, more):
    frame = oracle.table(400)
    frame.loc[::20, "x2"] = value
    db.put("source", frame)
    with db.refuses(rf"'x2' is {value} in 20 rows.*missing_values to {value}.*feature_columns"):
        db.run("fit", **more)
    assert db.run("fit", feature_columns=FIVE).rows_skipped == 0
    db.run("transform", destination_table="as_they_are")

    assert db.run("fit_transform", missing_values=str(value), n_components=2).rows_skipped == 20

    sound = frame["x2"] != value
    Oracle(oracle.features(frame[sound]), 2).check(written(db)[sound], oracle.features(frame[sound]))
    assert db.run("transform").rows_skipped == db.run("load_model").transform(frame)["pc_1"].isna().sum() == 20


def test_one_odd_cell_is_no_sentinel_and_is_flagged_in_a_small_fit(duck):
    frame = pd.DataFrame(np.random.default_rng(0).normal(50, 2, (25, 8))).add_prefix("x").reset_index(names="id")
    frame.loc[4, "x3"] = 999_999
    duck.put("source", frame)
    duck.run("fit_transform")
    assert duck.query("SELECT id FROM scores WHERE is_outlier") == [(4,)]
    assert duck.query("SELECT limits, fitted_t2_limit < t2_limit FROM pca_fit_stats") == [("parametric", True)]


def test_the_registry_records_the_method_and_a_large_fit_flags_as_transform_does(duck):
    duck.put("source", oracle.table(3000))
    own = duck.run("fit_transform").outliers
    assert own == duck.run("transform").outliers == pytest.approx(30, abs=8)
    duck.run("fit", limits="parametric")
    assert duck.query("SELECT limits, held_out_rows FROM pca_fit_stats ORDER BY model_version") == [
        ("empirical", 3000),
        ("parametric", 0),
    ]


def test_groups_agree_in_sign_and_a_new_one_follows_them(duck):
    def regions(names):
        random = np.random.default_rng(len(names))
        x = random.normal(size=(100 * len(names), 1)) * [1, -1] + random.normal(size=(100 * len(names), 2)) / 3
        return (
            pd.DataFrame(np.c_[x, random.normal(size=len(x))])
            .add_prefix("x")
            .assign(g=list(names) * 100)
            .reset_index(names="id")
        )

    for names in ("abcde", "abcdefghij"):
        duck.put("source", regions(names))
        duck.run("fit", group_by="g", n_components=1)
    assert duck.value("SELECT count(DISTINCT sign(loading)) FROM pca_loadings WHERE feature = 'x0'") == 1


@pytest.mark.parametrize("role", ["group_by", "categorical_columns"])
@pytest.mark.parametrize("kind", ["DECIMAL(5,2)", "DOUBLE PRECISION", "VARCHAR(9)"])
def test_labels_match_after_their_column_changes_type(db, role, kind):
    db.put("source", oracle.table(240).assign(g=[1, 2, 3] * 80))
    db.run("fit_transform", **{role: "g"})
    columns = ", ".join(f"{name} DOUBLE PRECISION" for name in FIVE)
    db.execute(f"CREATE TABLE changed (id BIGINT, {columns}, g {kind})", "INSERT INTO changed SELECT * FROM source")
    result = db.run("transform", source_table="changed", destination_table="again")
    assert not (result.rows_without_model or result.rows_with_unseen_level)
    np.testing.assert_allclose(oracle.scores(written(db, "again")), oracle.scores(written(db)))


def test_rows_without_a_model_count_as_missing(duck):
    duck.put("source", oracle.table().assign(g=["1", "2"] * 100))
    duck.run("fit_transform", group_by="g")
    duck.execute("UPDATE source SET g = '2.0' WHERE g = '2'")
    for job in ("transform", "check_drift"):
        with duck.refuses(r"50.0% of the rows have no model for their g \('2.0'\).*max_missing_fraction"):
            duck.run(job)


def test_drift_names_the_feature_the_test_and_the_size(db):
    db.put("source", frame := oracle.table(400))
    db.run("fit", on_missing="fail")
    db.put("source", oracle.table(400, rows_seed=1).assign(x3=lambda rows: rows["x3"] + 7 * frame["x3"].std()))
    db.execute("UPDATE source SET x1 = NULL")

    with pytest.raises(
        DriftError, match=r"x1: missing.*x3: shifted \(its distance from the fitted mean is 7\.\d\d×"
    ) as raised:
        db.run("check_drift")

    found = db.query("SELECT run_id, feature, test, ratio, allowed FROM pca_drift_features WHERE test = 'shifted'")
    assert found == [
        (raised.value.result.run_id, "x3", "shifted", pytest.approx(7, abs=0.3), pytest.approx(2, abs=0.01))
    ]


def test_rows_of_weight_zero_are_no_drift(duck):
    frame = oracle.table(400).assign(w=[0, 1] * 200)
    frame.loc[frame["w"] == 0, "x0"] += 1000
    duck.put("source", frame)
    duck.run("fit", weight_column="w")
    assert duck.run("check_drift").drifted is False
    assert duck.run("check_drift", sql="SELECT * REPLACE (1 - w AS w) FROM source", on_drift="report").drifted


def slow_days(n_days, seed=0):
    """Sensors that wander, of which one rests every third day."""
    steps = np.random.default_rng(seed).normal(size=(n_days * 144, 6))
    for t in range(1, len(steps)):
        steps[t] += 0.9 * steps[t - 1]
    frame = pd.DataFrame(steps @ np.random.default_rng(0).normal(size=(6, 6))).add_prefix("x").reset_index(names="id")
    frame["seen"] = pd.date_range("2024-01-01", periods=len(frame), freq="10min")
    return frame.assign(rests=np.random.default_rng(1).normal(size=len(frame)) * (frame["seen"].dt.day % 3 > 0))


def day(number):
    return {"time_column": "seen", "window_start": f"2024-01-{number:02}", "window_end": f"2024-01-{number + 1:02}"}


def test_what_the_fit_saw_for_a_day_is_no_drift(db):
    db.put("source", slow_days(8))
    db.run("fit")
    assert [db.run("check_drift", **day(number)).drifted for number in range(1, 9)] == [False] * 8
    db.execute("UPDATE source SET x2 = 1")
    assert db.run("check_drift", **day(2), on_drift="report").drift_findings[0].startswith("x2: stuck")


def test_a_rolling_fit_is_calibrated_on_all_its_windows(duck):
    duck.put("source", slow_days(12))
    for number in range(1, 13):
        duck.run("fit", **day(number), rolling_windows=10, n_components=3)
    assert duck.value("SELECT held_out_rows FROM pca_fit_stats WHERE model_version = 12") > 1400
    assert not any(duck.run("check_drift", **day(number), model_version=12).drifted for number in range(3, 13))
    duck.put("source", slow_days(30, seed=1))
    assert 0.001 < duck.run("transform").outliers / 4320 < 0.03


def test_transforms_are_applied_everywhere_and_undone(db):
    frame = oracle.table(300)
    raw = frame.assign(x0=np.exp(frame["x0"] / 30), x1=frame["x1"] ** 2, x2=np.sinh(frame["x2"] / 30))
    db.put("source", raw)
    functions = {"X0": "log", "x1": "sqrt", "x2": "asinh", "x3": "yeo-johnson", "*": "winsorize"}
    matrix = np.column_stack(
        [
            frame["x0"] / 30,
            frame["x1"].abs(),
            frame["x2"] / 30,
            PowerTransformer(standardize=False).fit_transform(frame[["x3"]]),
            frame["x4"].clip(*frame["x4"].quantile([0.01, 0.99])),
        ]
    )

    db.run("fit_transform", transforms=functions, n_components=5)
    db.run("reconstruct", destination_table="rebuilt")

    oracle.assert_same_up_to_sign(oracle.scores(written(db)), Oracle(matrix).scores(matrix), 1e-5)
    np.testing.assert_allclose(oracle.features(written(db, "rebuilt")), oracle.features(raw.assign(x4=matrix[:, 4])))
    model = db.run("load_model")
    np.testing.assert_allclose(scores := model.transform(oracle.features(raw)), oracle.scores(written(db)), atol=1e-9)
    np.testing.assert_allclose(model.inverse_transform(scores), oracle.features(written(db, "rebuilt")))
    assert db.value("SELECT transform FROM pca_features WHERE feature = 'x0'") == "log"


def test_a_value_outside_the_domain_is_missing_and_counted(duck, caplog):
    duck.put("source", oracle.table().assign(amount=np.r_[np.zeros(6), np.geomspace(1, 99, 194)]))
    assert duck.run("fit_transform", transforms='{"amount": "log"}').rows_skipped == 6
    assert "count as missing: 6 of 'amount' (log)" in caplog.text
    with duck.refuses("'amuont' is not a numeric feature. Did you mean 'amount'"):
        duck.run("fit", transforms={"amuont": "log"})
    with duck.refuses("winsorize can't be combined with rolling_windows"):
        duck.run("fit", transforms={"*": "winsorize"}, rolling_windows=2, **day(1))


def test_a_component_that_rests_on_a_few_rows_is_named(duck, caplog):
    duck.put("source", oracle.table(1000).assign(income=np.random.default_rng(0).lognormal(10, 2.5, 1000)))
    duck.run("fit", transforms={"income": "log"}, model_name="tamed")
    assert "handful" not in caplog.text
    duck.run("fit")
    assert "handful of rows, with extreme values in 'income'" in caplog.text and "transforms" in caplog.text


def test_scoring_raw_values_with_a_model_of_their_logs_says_so(duck, caplog):
    duck.put("source", oracle.table().assign(income=np.random.default_rng(0).lognormal(10, 1, 200)))
    duck.run("fit", sql="SELECT * REPLACE (ln(income) AS income) FROM source")
    duck.run("transform")
    assert "100% of the rows are flagged" in caplog.text and "values of 'income' are far" in caplog.text


def test_robust_and_estimate_through_a_job(db):
    frame = oracle.table(600)
    frame.loc[:59, "x0"] += 30 * frame["x0"].std()
    frame.loc[100::3, "x1"] = np.nan
    db.put("source", frame)

    result = db.run("fit_transform", robust=True, on_missing="estimate", n_components=3)

    rows = written(db)
    assert result.rows_trimmed == pytest.approx(60, abs=4) and rows["is_outlier"][:60].all()
    assert (result.rows_imputed, rows["pc_1"].count(), set(rows["pca_note"].dropna())) == (167, 600, {"imputed"})
    np.testing.assert_allclose(db.run("load_model").transform(oracle.features(frame)), oracle.scores(rows), atol=1e-9)
    with db.refuses("on_missing='estimate'"):
        db.run("export_sql", source_table="source")
    db.execute("UPDATE source SET x2 = NULL WHERE id < 330")
    with db.refuses(r"55.0% of the rows, more than max_missing_fraction=0.5"):
        db.run("transform")
