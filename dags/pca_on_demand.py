"""Run PCA on any table from the trigger form. The defaults work on the demo warehouse."""

from airflow.sdk import DAG, Param

from pca_airflow.operators import PCAFitTransformOperator

form = {
    "conn_id": Param("pca_demo", type="string", title="Connection"),
    "source_table": Param("synthetic_roasts", type="string", title="Table", description="Or schema.table."),
    "feature_columns": Param(
        None, type=["null", "array"], title="Columns", description="One a line. Empty: every numeric column."
    ),
    "keep_columns": Param(
        ["style"], type=["null", "array"], title="Labels", description="Copied to the scores, and colour the report."
    ),
    "n_components": Param(
        3, type=["null", "integer"], minimum=1, title="Components", description="Empty: 95% of the variance."
    ),
    "destination_table": Param(
        "on_demand_scores", type="string", title="Destination", description="The scores table. It names the model too."
    ),
}

with DAG("pca_on_demand", schedule=None, params=form, doc_md=__doc__, tags=["pca"]):
    PCAFitTransformOperator(
        task_id="fit_and_score",
        conn_id="{{ params.conn_id }}",
        source_table="{{ params.source_table }}",
        feature_columns="{{ params.feature_columns }}",
        keep_columns="{{ params.keep_columns }}",
        n_components="{{ params.n_components }}",
        explained_variance="{{ None if params.n_components else 0.95 }}",
        model_name="{{ params.destination_table }}",
        destination_table="{{ params.destination_table }}",
    )
