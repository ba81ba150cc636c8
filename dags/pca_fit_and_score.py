"""Fit a model on a table, and write each row's scores and outlier flag beside its key."""

from airflow.sdk import DAG

from pca_airflow.operators import PCAFitTransformOperator

with DAG("pca_fit_and_score", schedule=None, doc_md=__doc__, tags=["pca"]):
    PCAFitTransformOperator(
        task_id="fit_and_score",
        conn_id="pca_demo",
        source_table="synthetic_roasts",
        keep_columns=["style", "planted_fault"],
        model_name="roasts",
        destination_table="roast_scores",
        top_contributors=1,
    )
