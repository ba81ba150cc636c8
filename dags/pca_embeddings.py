"""Shrink an array column of embeddings to 16 numbers a row, in one array that distance functions accept."""

from airflow.sdk import DAG

from pca_airflow.operators import PCAFitTransformOperator

with DAG("pca_embeddings", schedule=None, doc_md=__doc__, tags=["pca"]):
    PCAFitTransformOperator(
        task_id="shrink",
        conn_id="pca_demo",
        source_table="synthetic_documents",
        feature_columns=["embedding"],
        keep_columns=["topic"],
        n_components=16,
        scores_as="array",
        model_name="documents",
        destination_table="document_scores",
    )
