"""`make demo`: run an example DAG through real Airflow, and show what it found."""

import os
import sys
from pathlib import Path

import duckdb

import pca_ops
from demo import CHECKOUT, CONN_ID, STATE, warehouse
from demo.local_airflow import LocalAirflow
from pca_ops.cli.display import print_model, print_table

DAG_FILE = CHECKOUT / "dags" / "pca_fit_and_score.py"
WORST = 12
OUTLIERS = f"""
    SELECT id, style, round(spe, 1), round(hotelling_t2, 1), top_feature_1, coalesce(planted_fault, '-')
    FROM roast_scores ORDER BY spe DESC LIMIT {WORST}
"""
COUNTS = """
    SELECT count(*), count(*) FILTER (is_outlier), count(planted_fault), count(planted_fault) FILTER (is_outlier)
    FROM roast_scores
"""
NEXT_QUERY = "SELECT style, avg(pc_1) AS pc_1, count(*) AS roasts FROM roast_scores GROUP BY style ORDER BY pc_1"


def main(state: Path = STATE) -> None:
    path = state / "warehouse.duckdb"
    print(f"Writing synthetic data to {_short(path)}: coffee roasts, a few of them with a planted fault.", flush=True)
    try:
        connection = warehouse.create(path)
    except duckdb.IOException as error:
        sys.exit(f"{error}\nClose the program that has the file open, or delete {_short(state)}, and try again.")
    airflow = LocalAirflow(state / "airflow-demo", connections={CONN_ID: connection}, dags=DAG_FILE)
    print(f"Running {_short(DAG_FILE)} in a private Airflow.\n", flush=True)
    airflow.set_up()
    done, log = airflow.cli("dags", "test", DAG_FILE.stem), airflow.home / "demo.log"
    log.write_text(done.stdout + done.stderr)
    if done.returncode:
        sys.exit(f"The DAG failed. Airflow's output is in {_short(log)}.")
    _show(path)


def _show(path: Path) -> None:
    print_model(pca_ops.load_model(url=f"duckdb:///{path}", model_name="roasts").describe())
    with duckdb.connect(path, read_only=True) as db:
        worst, ((rows, flagged, planted, found),) = db.sql(OUTLIERS).fetchall(), db.sql(COUNTS).fetchall()
    headers = ["Roast", "Style", "SPE", "T²", "Named cause", "Planted fault"]
    print_table(f"The {WORST} roasts that fit the model worst", headers, worst)
    print(
        f"The run found {found} of the {planted} planted faults. It flagged {flagged} of {rows:,} roasts in all:\n"
        "about 1% of ordinary rows are flagged too, which `alpha` sets.\n\n"
        "The scores are in roast_scores, and the model in the pca_* tables. Try next:\n\n"
        f"  {_short(Path(sys.executable))} -c \"import duckdb; duckdb.connect('{_short(path)}')"
        f".sql('{NEXT_QUERY}').show()\"\n\n"
        "`make ui` shows the same in Airflow's UI, with charts."
    )


def _short(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
