"""The trigger form's DAG, on tables that nobody prepared for it."""

import numpy as np
import pytest
from sklearn import datasets

from tests.airflow.runners import connection_to
from tests.support import oracle

pytestmark = pytest.mark.slow


@pytest.fixture
def submit(dag_test):
    def run(db, **form):
        return dag_test.run("pca_on_demand", {"conn_id": dag_test.add(connection_to(db))} | form)

    return run


@pytest.fixture(scope="module")
def demo(dag_test, demo_warehouse):
    return demo_warehouse(dag_test)


def iris():
    data = datasets.load_iris(as_frame=True)
    return data.data.assign(species=data.target_names[data.target])


def test_the_defaults_and_then_another_table_with_nothing_else_changed(submit, demo):
    assert submit(demo).result("fit_and_score")["n_components"] == 3
    assert demo.value("SELECT count(style) FROM on_demand_synthetic_roasts") == 5000
    named = "SELECT count(*) FROM on_demand_synthetic_roasts WHERE is_outlier AND top_feature_1 = planted_fault"
    assert demo.value(named) >= 10
    assert submit(demo, source_table="synthetic_customers").result("fit_and_score")["n_features"] == 4
    assert demo.value("SELECT count(channel) FROM on_demand_synthetic_customers") == 3000


def test_one_destination_takes_one_analysis_after_another(submit, demo):
    forms = [
        ({"source_table": "synthetic_readings", "group_by": ["machine"], "robust": True}, "n_groups", 4),
        ({"source_table": "synthetic_customers", "categorical_columns": ["plan"]}, "n_features", 4 + 3),
        ({"source_table": "synthetic_customers", "feature_columns": ["basket_eur", "discount_share"]}, "n_features", 2),
    ]
    for form, figure, expected in forms:
        assert submit(demo, destination_table="Spending", **form).result("fit_and_score")[figure] == expected
    assert demo.value("SELECT count(*) FROM Spending") == 3000


def test_it_leaves_another_dags_model_and_table_alone(submit, source):
    source.run("fit_transform", model_name="pumps", destination_table="pump_scores")
    assert submit(source, source_table="source", destination_table="pumps").result("fit_and_score")["promoted"]
    refused = submit(source, source_table="source", destination_table="pump_scores")
    assert "Choose another destination_table" in refused.task("fit_and_score").xcom["pca_error"]["message"]
    models = source.query("SELECT model_name, current_version FROM pca_models ORDER BY 1")
    assert models == [("on_demand.pumps", 1), ("pumps", 1)]


def test_a_table_with_no_key_gets_its_rows_numbered_and_its_labels_kept(submit, db):
    table = iris()
    db.put("Fisher iris", table)
    submit(db, source_table="Fisher iris", n_components=2).result("fit_and_score")
    written = db.frame("SELECT * FROM on_demand_fisher_iris ORDER BY pca_row")
    assert list(written.pca_row) == list(range(1, 151))
    matrix = table.drop(columns="species").to_numpy()
    expected = abs(oracle.Oracle(matrix, 2).scores(matrix))
    for species in set(table.species):  # the database chooses the order in which it numbers the rows
        found = abs(written[["pc_1", "pc_2"]].to_numpy()[written.species == species])
        np.testing.assert_allclose(np.sort(found, 0), np.sort(expected[table.species == species], 0), atol=1e-8)


def test_gaps_and_codes_for_them(submit, duck):
    table = iris().rename_axis("flower").reset_index()
    table.iloc[::3, 1], table.iloc[1::10, 2] = np.nan, -9999
    duck.put("gappy", table)
    form = {"source_table": "gappy", "key_columns": ["flower"]}
    assert "missing_values" in submit(duck, **form).task("fit_and_score").xcom["pca_error"]["message"]
    result = submit(duck, **form, missing_values=["-9999"]).result("fit_and_score")
    assert (result["rows_imputed"], result["rows_skipped"]) == (60, 0)
    assert duck.value("SELECT count(DISTINCT flower) FROM on_demand_gappy WHERE pc_1 IS NOT NULL") == 150


def test_a_value_of_the_wrong_type_starts_no_run(scheduler):
    with pytest.raises(RuntimeError, match="n_components"):
        scheduler.run("pca_on_demand", {"n_components": "three"})
