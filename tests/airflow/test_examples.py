"""Every example DAG, on the demo warehouse."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from demo import __main__ as demo
from demo import warehouse
from tests.airflow import inside
from tests.support import oracle

pytestmark = pytest.mark.slow

MONDAY = datetime(2025, 6, 9, tzinfo=UTC)


@pytest.fixture(scope="module")
def tested(dag_test, demo_warehouse):
    return demo_warehouse(dag_test, MONDAY.date())


@pytest.fixture(scope="module")
def scheduled(scheduler, demo_warehouse):
    return demo_warehouse(scheduler)


def test_every_example_parses(dag_test):
    dag_ids, errors = dag_test.call(inside.parsed)
    assert not errors
    assert "pca_self_maintaining" in dag_ids


def flag_rate(db, scores, source, sound="true"):
    """The share flagged among rows with no planted fault."""
    rows = f"{scores} s JOIN {source} t USING (id) WHERE t.planted_fault IS NULL AND {sound}"
    return db.value(f"SELECT avg(s.is_outlier::int) FROM {rows}")


def test_weekly_refit_then_daily_scores(dag_test, tested):
    three_months = MONDAY - MONDAY.replace(month=3)
    assert dag_test.run("pca_weekly_refit", logical_date=MONDAY).result("refit")["rows_read"] == three_months.days * 576
    for day in (9, 7):
        dag_test.run("pca_daily_scores", logical_date=MONDAY.replace(day=day)).result("score")
    assert tested.query("SELECT day(read_at), count(*) FROM pump_scores GROUP BY 1 ORDER BY 1") == [(6, 576), (8, 576)]
    assert flag_rate(tested, "pump_scores", "synthetic_readings", "t.machine != 'pump_4'") < 0.025


def test_sensor_monitoring_names_the_machine_and_the_sensor(dag_test, tested):
    assert dag_test.run("pca_sensor_monitoring", logical_date=MONDAY).result("fit_baseline")["n_groups"] == 4
    causes = "SELECT machine, top_feature_1 FROM machine_scores WHERE is_outlier GROUP BY ALL HAVING count(*) > 5"
    assert tested.query(causes) == [("pump_4", "vibration_mms")]
    assert flag_rate(tested, "machine_scores", "synthetic_readings", "t.machine != 'pump_4'") < 0.01


def test_a_released_model_scores_as_its_original(dag_test, tested):
    dag_test.run("pca_fit_and_score").result("fit_and_score")
    dag_test.run("pca_copy_model").result("score")
    scores = "SELECT pc_1, pc_2, pc_3, spe FROM {}roast_scores ORDER BY id"
    np.testing.assert_allclose(tested.query(scores.format("released_")), tested.query(scores.format("")), atol=1e-12)
    for table in ("roast_scores", "released_roast_scores"):
        assert 0.005 < flag_rate(tested, table, "synthetic_roasts") < 0.015


def test_customer_segments_follow_the_categories(dag_test, tested):
    assert dag_test.run("pca_customer_segments").result("place")["n_features"] == 4 + 3 + 3
    assert tested.value("SELECT avg(is_outlier::int) FROM customer_scores") < 0.02
    usual = (
        "SELECT mode(channel), mode(plan) FROM customer_segments JOIN synthetic_customers USING (id) GROUP BY segment"
    )
    assert sorted(tested.query(usual)) == [("app", "free"), ("app", "plus"), ("store", "free"), ("store", "plus")]


def test_shrunk_embeddings_are_the_oracles(dag_test, tested):
    dag_test.run("pca_embeddings").result("shrink")
    assert tested.value("SELECT avg(is_outlier::int) FROM document_scores") < 0.02
    vectors = np.stack(warehouse.documents()["embedding"].to_numpy()).astype(float)
    written = np.array([scores for (scores,) in tested.query("SELECT scores FROM document_scores ORDER BY id")])
    oracle.assert_same_up_to_sign(written, oracle.Oracle(vectors, 16, standardize=False).scores(vectors), 1e-5)


def test_new_scores_start_the_consumer(scheduler, scheduled):
    scheduler.airflow.unpause("pca_scores_consumer")
    outliers = scheduler.run("pca_fit_and_score").result("fit_and_score")["outliers"]
    (run_id,) = scheduler.wait_until(lambda: scheduler.runs("pca_scores_consumer"), "the consumer to start")
    summary = scheduler.outcome("pca_scores_consumer", run_id).result("summarise")
    assert summary == f"Version 1 flagged {outliers} of 5000 roasts."

    (asset,) = scheduler.api("GET", "assets?uri_pattern=roast_scores&dag_ids=pca_scores_consumer")["assets"]
    scheduler.api("POST", "assets/events", {"asset_id": asset["id"]})
    (by_hand,) = scheduler.wait_until(lambda: set(scheduler.runs("pca_scores_consumer")) - {run_id}, "a second run")
    assert scheduler.outcome("pca_scores_consumer", by_hand).result("summarise").startswith("Started by hand")


def test_without_drift_nothing_is_refitted(dag_test, tested):
    for day, first_fit in [(1, "success"), (2, "skipped")]:
        outcome = dag_test.run("pca_self_maintaining", logical_date=MONDAY.replace(day=day))
        assert outcome.result("score")["rows_written"] == 144
        states = [outcome.task(name).state for name in ("first_fit", "fit_candidate", "promote")]
        assert states == [first_fit, "skipped", "skipped"]


def test_the_demo_finds_the_planted_faults_and_runs_twice(new_airflow, tmp_path, capfd):
    new_airflow(tmp_path / "airflow-demo")
    for version in (1, 2):
        demo.main(tmp_path)
        printed, errors = capfd.readouterr()
        assert f"Model 'roasts' version {version}" in printed
        assert "found 12 of the 12 planted faults" in printed
        assert len(printed.splitlines()) < 45
        assert not errors


@pytest.mark.parametrize("kind", ["duckdb", "postgresql"])
def test_the_demo_warehouse_grows_by_the_day_and_keeps_its_rows(new_db, kind):
    db, readings = new_db(kind), []
    for day in (MONDAY.date(), MONDAY.date() + timedelta(1)):
        warehouse.create(Path(db.parts.database), day) if kind == "duckdb" else warehouse.create_in_postgres(
            db.url, day
        )
        readings.append(db.query("SELECT * FROM synthetic_readings ORDER BY id"))
    assert readings[1][:-576] == readings[0]
    assert db.tables() == set(warehouse.tables())
    assert db.run("fit", source_table="synthetic_documents", feature_columns="embedding").n_features == 96
