"""`make ui`: Airflow on loopback, with the example DAGs and the demo warehouse."""

import argparse
import fcntl
import signal
import socket
import sys
from pathlib import Path

import duckdb

from demo import CONN_ID, STATE, warehouse
from demo.local_airflow import LocalAirflow, free_port

USUAL_PORT = 8080
FIRST_DAG = "pca_on_demand"
# Airflow's services run in sessions of their own, so a closed terminal must stop them too.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def serve(state: Path, port: int) -> None:
    print("Writing the synthetic warehouse, and starting Airflow. The first start takes longest.", flush=True)
    connection = warehouse.create(state / "warehouse.duckdb")
    airflow = LocalAirflow(state / "airflow-ui", connections={CONN_ID: connection}, port=port)
    with airflow.running():
        airflow.unpause(FIRST_DAG)
        print(
            f"\n  Address:  {airflow.url}/dags/{FIRST_DAG}\n"
            "  Username: admin\n"
            f"  Password: {airflow.passwords['admin']}\n\n"
            "Press Trigger. When the task's square in the grid turns green, click it and choose\n"
            "the PCA report tab, which a narrow window keeps under More.\n"
            f"Airflow's logs are in {airflow.home}. Ctrl-C stops it.",
            flush=True,
        )
        airflow.wait_until(lambda: False, "Ctrl-C", float("inf"))


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError):
        return False
    return True


def _stop(*_: object) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # a second Ctrl-C must not cut the stopping short
    raise KeyboardInterrupt


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m demo.ui", description=__doc__)
    parser.add_argument("--port", type=int, help=f"default: {USUAL_PORT}, or any free one if that is taken")
    parser.add_argument("--state", type=Path, default=STATE, help="the folder for the warehouse and Airflow's home")
    options = parser.parse_args()
    options.state.mkdir(parents=True, exist_ok=True)
    for number in STOP_SIGNALS:
        signal.signal(number, _stop)
    with (options.state / "ui.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            sys.exit(f"Airflow is already running from {options.state}. Stop it with Ctrl-C in its terminal.")
        if options.port and not _is_free(options.port):
            sys.exit(f"Port {options.port} can't be used. Choose another, or leave out --port.")
        try:
            serve(options.state, options.port or (USUAL_PORT if _is_free(USUAL_PORT) else free_port()))
        except KeyboardInterrupt:
            print("\nAirflow has stopped.")
        except (duckdb.IOException, RuntimeError, TimeoutError) as error:
            sys.exit(f"{error}\nTo start afresh, close any program that uses {options.state}, and delete that folder.")


if __name__ == "__main__":
    main()
