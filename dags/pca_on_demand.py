"""Run PCA on any table from the trigger form. The defaults work on the demo warehouse.

Each field ends with the name of its argument, which is what an error calls it.
"""

import re

from airflow.sdk import DAG, Param

from pca_airflow.operators import PCAExploreOperator


def optional(kind: str, title: str, description: str, **more) -> Param:
    return Param(None, type=["null", kind], title=title, description=description, **more)


MODEL, GAPS = {"section": "Model"}, {"section": "Missing values and faulty rows"}
form = {
    "conn_id": Param("pca_demo", type="string", title="Connection (conn_id)"),
    "source_table": Param(
        "synthetic_roasts", type="string", title="Table (source_table)", description="Or schema.table."
    ),
    "key_columns": optional(
        "array", "Key (key_columns)", "One column a line. Empty: the primary key, else id, else the row's number."
    ),
    "keep_columns": optional(
        "array", "Labels (keep_columns)", "Copied to the scores, and colour the report. Empty: text with few values."
    ),
    "destination_table": optional(
        "string", "Destination (destination_table)", "Replaced at each run. Empty: on_demand_ and the table's name."
    ),
    "feature_columns": optional("array", "Columns (feature_columns)", "Empty: every measurement.", **MODEL),
    "exclude_columns": optional("array", "Leave out (exclude_columns)", "Numbers that are no measurements.", **MODEL),
    "categorical_columns": optional(
        "array", "Categories (categorical_columns)", "Analysed together with the numbers.", **MODEL
    ),
    "group_by": optional("array", "Groups (group_by)", "One model for each value of these columns.", **MODEL),
    "n_components": optional("integer", "Components (n_components)", "Empty: 95% of the variance.", minimum=1, **MODEL),
    "on_missing": Param(
        "estimate",
        enum=["estimate", "mean", "skip", "fail"],
        title="Gaps (on_missing)",
        description="Estimate a gap from the rest of its row, fill in the mean, skip the row, or fail.",
        **GAPS,
    ),
    "missing_values": optional("array", "Codes for a gap (missing_values)", "One a line, such as -9999.", **GAPS),
    "max_missing_fraction": optional(
        "number", "Most gaps allowed (max_missing_fraction)", "A share from 0 to 1.", minimum=0, maximum=1, **GAPS
    ),
    "robust": Param(
        False, type="boolean", title="Robust (robust)", description="For up to a fifth of faulty rows.", **GAPS
    ),
}


def destination(params: dict) -> str:
    usual = "on_demand_" + re.sub(r"\W+", "_", params["source_table"].lower()).strip("_")
    return (params["destination_table"] or "").strip() or usual[:60]


with DAG("pca_on_demand", params=form, user_defined_macros={"destination": destination}, doc_md=__doc__, tags=["pca"]):
    PCAExploreOperator(
        task_id="fit_and_score",
        **{name: f"{{{{ params.{name} }}}}" for name in form if name != "destination_table"},
        destination_table="{{ destination(params) }}",
        model_name="on_demand.{{ destination(params) }}",  # never the name of another DAG's model
        explained_variance="{{ None if params.n_components else 0.95 }}",
        top_contributors=2,
        # Each run starts afresh, so lift the gates that guard a scheduled model.
        write_disposition="replace",
        min_row_ratio=0,
        force=True,
    )
