"""Start whenever `pca_fit_and_score` has written its scores, and read the counts from the asset event."""

from airflow.sdk import DAG, task

from pca_airflow.assets import scores_asset

SCORES = scores_asset("pca_demo", "roast_scores")
COUNTS = {"model_version", "outliers", "rows_written"}

with DAG("pca_scores_consumer", schedule=[SCORES], doc_md=__doc__, tags=["pca"]):

    @task
    def summarise(triggering_asset_events=None) -> str:
        # A run that a person starts has no event, and an event that a person creates has no counts.
        events = [event for event in triggering_asset_events[SCORES] if event.extra.keys() >= COUNTS]
        if not events:
            return "Started by hand: there are no new scores."
        return "Version {model_version} flagged {outliers} of {rows_written} roasts.".format(**events[-1].extra)

    summarise()
