"""Place customers on two axes, from numbers and categories together, and make each quadrant a segment."""

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG

from pca_airflow.operators import PCAFitTransformOperator

with DAG("pca_customer_segments", default_args={"conn_id": "pca_demo"}, doc_md=__doc__, tags=["pca"]):
    place = PCAFitTransformOperator(
        task_id="place",
        source_table="synthetic_customers",
        categorical_columns=["channel", "plan"],
        n_components=2,
        rotation="varimax",  # each axis then follows few features, which makes it easier to name
        model_name="customers",
        destination_table="customer_scores",
    )
    place >> SQLExecuteQueryOperator(
        task_id="segment",
        retries=2,  # another task may have the DuckDB file open
        sql="""
            CREATE OR REPLACE VIEW customer_segments AS
            SELECT id, 1 + CAST(pc_1 > 0 AS integer) + 2 * CAST(pc_2 > 0 AS integer) AS segment
            FROM customer_scores
        """,
    )
