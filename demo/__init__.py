"""A synthetic warehouse and a private Airflow, for `make demo`, `make ui` and the tests."""

from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
STATE = CHECKOUT / ".demo"
CONN_ID = "pca_demo"  # the connection that the example DAGs use
