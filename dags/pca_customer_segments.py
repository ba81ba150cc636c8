"""Place customers on two axes, from numbers and categories together, and make each quadrant a segment."""

from airflow.sdk import DAG, task

from pca_airflow.operators import PCAFitTransformOperator

CONN_ID = "pca_demo"
SEGMENTS = """
    CREATE OR REPLACE VIEW customer_segments AS
    SELECT id, 1 + CAST(pc_1 > 0 AS integer) + 2 * CAST(pc_2 > 0 AS integer) AS segment
    FROM customer_scores
"""

with DAG("pca_customer_segments", doc_md=__doc__, tags=["pca"]):
    place = PCAFitTransformOperator(
        task_id="place",
        conn_id=CONN_ID,
        source_table="synthetic_customers",
        categorical_columns=["channel", "plan"],
        n_components=2,
        rotation="varimax",  # each axis then follows few features, which makes it easier to name
        model_name="customers",
        destination_table="customer_scores",
        top_contributors=1,
    )

    @task
    def segment() -> None:
        from pca_airflow.hook import PCAHook

        PCAHook(CONN_ID).run(SEGMENTS)  # SQLExecuteQueryOperator would fail while another task has the DuckDB file

    place >> segment()
