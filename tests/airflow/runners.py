"""Two ways to run a DAG, with one kind of outcome: under a real scheduler, and by `dag.test()`."""

import json
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from typing import NamedTuple
from urllib.parse import quote
from uuid import uuid4

from tests.airflow import inside

USUAL = {"model_name": "m", "source_table": "source", "destination_table": "scores"}


class Task(NamedTuple):
    state: str
    tries: int
    xcom: dict


@dataclass
class Outcome:
    state: str
    run_id: str
    tasks: dict  # by task id and map index
    log: str

    def task(self, task_id="job", map_index=-1):
        return self.tasks[task_id, map_index]

    def result(self, task_id="job", map_index=-1):
        """The XCom of a run that must have succeeded."""
        assert self.state == "success", self.log[-6000:]
        return self.task(task_id, map_index).xcom["return_value"]


def connection_to(db, **fields):
    """A test database as an Airflow connection."""
    url = db.parts
    if db.kind in ("duckdb", "sqlite"):
        return {"conn_type": db.kind, "host": url.database} | fields
    kind = {"postgresql": "postgres", "mariadb": "mysql"}[db.kind]
    return {
        "conn_type": kind,
        "host": url.host,
        "port": url.port,
        "login": url.username,
        "schema": url.database,
    } | fields


class Runner:
    def add(self, connection, conn_id=None):
        conn_id = conn_id or f"c{uuid4().hex[:8]}"
        self._connect(conn_id, connection)
        return conn_id

    def conf(self, db, **arguments):
        """The usual job on a test database."""
        return USUAL | {"conn_id": self.add(connection_to(db))} | arguments


class DagTest(Runner):
    def __init__(self, airflow):
        self._log = airflow.home / "output.log"
        self.process = ProcessPoolExecutor(1, get_context("spawn"), inside.start, (airflow.env, self._log))

    def call(self, function, *arguments, **named):
        return self.process.submit(function, *arguments, **named).result(timeout=300)

    def _connect(self, conn_id, connection):
        self.call(inside.connect, conn_id, connection)

    def run(self, dag_id, conf=None, logical_date=None):
        self.call(inside.parsed)
        start = self._log.stat().st_size
        state, run_id, tasks = self.call(inside.dag_test, dag_id, conf, logical_date)
        log = self._log.read_bytes()[start:].decode()
        return Outcome(state, run_id, {key: Task(*task) for key, task in tasks.items()}, log)


class Scheduler(Runner):
    def __init__(self, airflow):
        self.airflow, self.api, self.wait_until = airflow, airflow.api, airflow.wait_until

    def _connect(self, conn_id, connection):
        extra = json.dumps(connection.get("extra", {}))
        self.api("POST", "connections", connection | {"connection_id": conn_id, "extra": extra})

    def run(self, dag_id, conf=None, logical_date=None):
        return self.outcome(dag_id, self.airflow.trigger(dag_id, conf, logical_date and logical_date.isoformat()))

    def runs(self, dag_id):
        return [run["dag_run_id"] for run in self.api("GET", f"dags/{dag_id}/dagRuns")["dag_runs"]]

    def first_scheduled(self, dag_id):
        """Unpause a DAG, and give the id of the run that the scheduler makes."""
        self.airflow.unpause(dag_id)
        return self.wait_until(lambda: [run for run in self.runs(dag_id) if run.startswith("scheduled")], "a run")[0]

    def backfill(self, dag_id, first, last, conf=None, **how):
        self.airflow.unpause(dag_id)
        span = {"from_date": first.isoformat(), "to_date": last.isoformat(), "dag_run_conf": conf or {}}

        def create():
            try:
                return self.api("POST", "backfills", {"dag_id": dag_id, **span, **how})
            except RuntimeError as error:
                if "gave 503" not in str(error):  # the scheduler holds the SQLite file, and Airflow asks for a retry
                    raise

        self.wait_until(create, "the backfill to be created")
        return [self.outcome(dag_id, run_id) for run_id in self.runs(dag_id) if run_id.startswith("backfill")]

    def state(self, dag_id, run_id, task_id):
        return self.api("GET", f"dags/{dag_id}/dagRuns/{quote(run_id)}/taskInstances/{task_id}")["state"]

    def wait_for_state(self, dag_id, run_id, task_id, wanted):
        ends = (wanted, "success", "skipped", "upstream_failed", "failed")
        self.wait_until(lambda: self.state(dag_id, run_id, task_id) in ends, f"{task_id} to be {wanted}")
        assert self.state(dag_id, run_id, task_id) == wanted, self.log(dag_id, run_id)[-6000:]

    def clear(self, dag_id, run_id, **which):
        only = {"dag_run_id": run_id, "dry_run": False, "only_failed": False, "reset_dag_runs": True}
        self.api("POST", f"dags/{dag_id}/clearTaskInstances", only | which)

    def outcome(self, dag_id, run_id):
        state, tasks = self.airflow.wait_for_run(dag_id, run_id), {}
        path = f"dags/{dag_id}/dagRuns/{quote(run_id)}/taskInstances"
        for ti in self.api("GET", path)["task_instances"]:
            entries = {
                key: self.api("GET", f"{path}/{ti['task_id']}/xcomEntries/{key}?map_index={ti['map_index']}")
                for key in inside.XCOM_KEYS
            }
            xcom = {key: entry and entry["value"] for key, entry in entries.items()}
            tasks[ti["task_id"], ti["map_index"]] = Task(ti["state"], ti["try_number"], xcom)
        return Outcome(state, run_id, tasks, self.log(dag_id, run_id))

    def log(self, dag_id, run_id):
        files = (self.airflow.home / "logs" / f"dag_id={dag_id}" / f"run_id={run_id}").rglob("*.log")
        return "".join(file.read_text() for file in sorted(files))

    def asset_events(self, run_id):
        return self.api("GET", f"assets/events?source_run_id={quote(run_id)}")["asset_events"]

    def lineage(self, run_id):
        """The OpenLineage event of the run's one task, which is sent just after the task succeeds."""

        def completed():
            for file in self.airflow.home.glob("lineage*"):
                text = file.read_text()
                for event in map(json.loads, text.splitlines() if text.endswith("\n") else []):
                    airflow = event["run"]["facets"].get("airflow", {})
                    if event["eventType"] == "COMPLETE" and airflow.get("dagRun", {}).get("run_id") == run_id:
                        return event
            return None

        return self.wait_until(completed, "a lineage event")
