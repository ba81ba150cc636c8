"""Every example DAG, on the demo warehouse."""

from datetime import UTC, datetime
from urllib.parse import quote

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


def test_weekly_refit_then_daily_scores(dag_test, tested):
    assert dag_test.run("pca_weekly_refit", logical_date=MONDAY).result("refit")["rows_read"] == 90 * 144 * 4
    for day in (9, 7):
        dag_test.run("pca_daily_scores", logical_date=MONDAY.replace(day=day)).result("score")
    assert tested.query("SELECT day(read_at), count(*) FROM pump_scores GROUP BY 1 ORDER BY 1") == [(6, 576), (8, 576)]


def test_sensor_monitoring_names_the_machine_and_the_sensor(dag_test, tested):
    assert dag_test.run("pca_sensor_monitoring", logical_date=MONDAY).result("fit_baseline")["n_groups"] == 4
    causes = "SELECT machine, top_feature_1 FROM machine_scores WHERE is_outlier GROUP BY ALL HAVING count(*) > 5"
    assert tested.query(causes) == [("pump_4", "vibration_mms")]


def test_customer_segments_follow_the_categories(dag_test, tested):
    assert dag_test.run("pca_customer_segments").result("place")["n_features"] == 4 + 3 + 3
    usual = (
        "SELECT mode(channel), mode(plan) FROM customer_segments JOIN synthetic_customers USING (id) GROUP BY segment"
    )
    assert sorted(tested.query(usual)) == [("app", "free"), ("app", "plus"), ("store", "free"), ("store", "plus")]


def test_shrunk_embeddings_are_the_oracles(dag_test, tested):
    dag_test.run("pca_embeddings").result("shrink")
    vectors = np.stack(warehouse.documents()["embedding"].to_numpy()).astype(float)
    written = np.array([scores for (scores,) in tested.query("SELECT scores FROM document_scores ORDER BY id")])
    oracle.assert_same_up_to_sign(written, oracle.Oracle(vectors, 16, standardize=False).scores(vectors), 1e-5)


def test_on_demand_with_its_defaults_and_with_a_filled_form(scheduler, scheduled):
    assert scheduler.run("pca_on_demand").result("fit_and_score")["n_components"] == 3
    assert scheduled.value("SELECT count(style) FROM on_demand_scores") == 5000
    form = {
        "source_table": "synthetic_customers",
        "feature_columns": ["basket_eur", "discount_share"],
        "keep_columns": None,
        "n_components": None,
        "destination_table": "Spending",
    }
    result = scheduler.run("pca_on_demand", form).result("fit_and_score")
    assert (result["model_name"], result["n_features"], result["rows_written"]) == ("Spending", 2, 3000)
    with pytest.raises(RuntimeError, match="n_components"):
        scheduler.run("pca_on_demand", {"n_components": "three"})


def test_new_scores_start_the_consumer(scheduler, scheduled):
    scheduler.airflow.unpause("pca_scores_consumer")
    outliers = scheduler.run("pca_fit_and_score").result("fit_and_score")["outliers"]
    (run_id,) = scheduler.wait_until(lambda: scheduler.runs("pca_scores_consumer"), "the consumer to start")
    summary = scheduler.outcome("pca_scores_consumer", run_id).result("summarise")
    assert summary == f"Version 1 flagged {outliers} of 5000 roasts."


def test_drift_leads_to_a_candidate_that_waits_for_approval(scheduler, scheduled):
    dag_id, current = "pca_self_maintaining", "SELECT current_version FROM pca_models WHERE model_name = 'pump_4'"
    scheduler.airflow.unpause(dag_id)  # which schedules yesterday
    run_id = scheduler.wait_until(lambda: scheduler.runs(dag_id), "a scheduled run")[0]
    approve = f"dags/{dag_id}/dagRuns/{quote(run_id)}/taskInstances/approve"
    waiting = ("awaiting_input", "skipped", "upstream_failed", "failed")
    scheduler.wait_until(lambda: scheduler.api("GET", approve)["state"] in waiting, "the request for approval")
    request = scheduler.api("GET", f"{approve}/-1/hitlDetails")
    assert request, scheduler.log(dag_id, run_id)
    assert request["subject"] == "Promote version 2?"
    assert "led by vibration_mms" in request["body"]
    assert scheduled.value(current) == 1

    scheduler.api("PATCH", f"{approve}/-1/hitlDetails", {"chosen_options": ["Approve"]})
    assert scheduler.outcome(dag_id, run_id).result("promote")["model_version"] == 2
    scheduler.api("PATCH", f"dags/{dag_id}", {"is_paused": True})
    assert scheduled.value(current) == 2


def test_without_drift_nothing_is_refitted(dag_test, tested):
    for day, first_fit in [(2, "success"), (3, "skipped")]:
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


def test_the_demo_warehouse_loads_into_postgres(pg):
    warehouse.create_in_postgres(pg.url)
    assert pg.tables() == set(warehouse.tables())
    assert pg.run("fit", source_table="synthetic_documents", feature_columns="embedding").n_features == 96
