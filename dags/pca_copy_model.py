"""Release the model of `pca_fit_and_score` from development to production, and score there with that very version.

Here both are the demo warehouse, so the copy gets another name. In yours, change PRODUCTION and drop the name.
"""

from datetime import timedelta

from airflow.sdk import DAG

from pca_airflow.operators import PCACopyModelOperator, PCATransformOperator

DEVELOPMENT, PRODUCTION = "pca_demo", "pca_demo"

with DAG(
    "pca_copy_model", default_args={"retries": 20, "retry_delay": timedelta(seconds=30)}, doc_md=__doc__, tags=["pca"]
):
    release = PCACopyModelOperator(
        task_id="release",
        conn_id=DEVELOPMENT,
        destination_conn_id=PRODUCTION,
        model_name="roasts",
        destination_model_name="released_roasts",
    )
    release >> PCATransformOperator(
        task_id="score",
        conn_id=PRODUCTION,
        source_table="synthetic_roasts",
        model_name="released_roasts",
        model_version="{{ ti.xcom_pull(task_ids='release').model_version }}",
        destination_table="released_roast_scores",
        top_contributors=1,
    )
