"""Start whenever `pca_fit_and_score` has written its scores, and read the counts from the asset event."""

from airflow.sdk import DAG, task

from pca_airflow.assets import scores_asset

SCORES = scores_asset("pca_demo", "roast_scores")

with DAG("pca_scores_consumer", schedule=[SCORES], doc_md=__doc__, tags=["pca"]):

    @task
    def summarise(triggering_asset_events=None) -> str:
        events = triggering_asset_events[SCORES]
        if not events:
            return "Started by hand: there are no new scores."
        return "Version {model_version} flagged {outliers} of {rows_written} roasts.".format(**events[-1].extra)

    summarise()
