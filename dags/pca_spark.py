"""Fit and score a table on Spark. Its rows stay on the cluster, and the model goes to another database.

It needs a connection `pca_spark` of type `spark_connect`, and there a table `readings` with an `id`.
"""

from airflow.sdk import DAG

from pca_airflow.operators import PCAFitTransformOperator

with DAG("pca_spark", schedule=None, doc_md=__doc__, tags=["pca"]):
    PCAFitTransformOperator(
        task_id="score",
        conn_id="pca_spark",
        registry_conn_id="pca_demo",  # Spark has no transactions, so it can't hold the registry
        source_table="readings",
        model_name="spark_readings",
        destination_table="reading_scores",
    )
