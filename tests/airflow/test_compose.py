"""The Compose file as Compose reads it, and its containers' commands run on this machine. No container starts."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest

from demo import CHECKOUT
from tests.report.reading import Page
from tests.support.databases import Database
from tests.support.servers import free_port, wait_until

PATIENCE = 300
DOCKERFILE = (CHECKOUT / "compose" / "Dockerfile").read_text()
ENTRYPOINT = json.loads(DOCKERFILE.partition("ENTRYPOINT")[2])
LASTING = ["api-server", "scheduler", "dag-processor"]


@pytest.fixture(scope="module")
def services():
    if not (program := shutil.which("docker-compose")):
        pytest.skip("Install Compose 2 as docker-compose (conda-forge: docker-compose), and put it on PATH")
    config = subprocess.run([program, "config", "--format", "json"], cwd=CHECKOUT, capture_output=True, text=True)
    assert config.returncode == 0, config.stderr
    return json.loads(config.stdout)["services"]


def test_ports_are_on_loopback(services):
    ports = {name: [port["host_ip"] for port in each["ports"]] for name, each in services.items() if "ports" in each}
    assert ports == {"api-server": ["127.0.0.1"], "warehouse": ["127.0.0.1"]}


def test_every_lasting_service_has_a_health_check(services):
    assert {name for name, each in services.items() if "healthcheck" not in each} == {"secrets", "set-up"}
    assert {need["condition"] for need in services["set-up"]["depends_on"].values()} == {"service_healthy"}


def test_secrets_are_drawn_once_and_none_is_fixed(services, tmp_path):
    def drawn(folder):
        folder.mkdir(exist_ok=True)
        env = host_environment() | {"SECRETS": str(folder)}
        subprocess.run([*ENTRYPOINT, *services["secrets"]["command"]], cwd=CHECKOUT, env=env, check=True)
        return {path.read_text() for path in folder.iterdir()}

    first = drawn(tmp_path / "one")
    assert len(first) == 7 and first == drawn(tmp_path / "one")
    assert not first & drawn(tmp_path / "another")
    for each in services.values():
        for name, value in each["environment"].items():
            assert not any(word in name for word in ("PASSWORD", "SECRET", "KEY", "CONN")) or value.startswith(
                "/secrets"
            )


def test_the_image_gets_every_file_that_it_uses():
    allowed = [line[1:] for line in (CHECKOUT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    assert all((CHECKOUT / path).exists() for path in allowed)
    assert {ENTRYPOINT[1], "constraints.txt", "pyproject.toml", "README.md", "pca_ops", "plugins", "demo"} <= {*allowed}


def host_environment():
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
    return inherited | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "no_proxy": "127.0.0.1",
    }


@contextmanager
def serving(command, env, log):
    with (
        log.open("w") as output,
        subprocess.Popen(
            command, cwd=CHECKOUT, env=env, stdout=output, stderr=output, start_new_session=True
        ) as process,
    ):
        try:
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def test_the_commands_give_a_healthy_airflow_that_reports_on_postgresql(services, postgresql_server, tmp_path):
    port, server, secrets = free_port(), Database("postgresql", f"{postgresql_server}/postgres"), tmp_path / "secrets"
    secrets.mkdir()

    def here(text):
        """With this machine's addresses and folders in place of the containers'."""
        text = text.replace("api-server:8080", "127.0.0.1:8080").replace(":8080", f":{port}")
        places = {"/secrets": secrets, "/airflow": tmp_path / "home", "/opt/pca-ops/dags": CHECKOUT / "dags"}
        places |= dict.fromkeys(["metadata:5432", "warehouse:5432"], f"127.0.0.1:{server.parts.port}")
        return str(places.get(text, text))

    env = host_environment() | {name: here(value) for name, value in services["set-up"]["environment"].items()}
    env |= {"AIRFLOW__API__HOST": "127.0.0.1", "AIRFLOW__API__PORT": str(port)}

    def run(command):
        return subprocess.run(list(map(here, command)), cwd=CHECKOUT, env=env, capture_output=True, text=True)

    assert run([*ENTRYPOINT, *services["secrets"]["command"]]).returncode == 0
    for name in ("metadata", "warehouse"):  # as the postgres image does on its first start
        settings = services[name]["environment"]
        user, password = (
            settings["POSTGRES_USER"],
            (secrets / Path(settings["POSTGRES_PASSWORD_FILE"]).name).read_text(),
        )
        server.execute(
            f"CREATE ROLE {user} LOGIN PASSWORD '{password.strip()}'", f"CREATE DATABASE {user} OWNER {user}"
        )
    set_up = run([*ENTRYPOINT, *services["set-up"]["command"]])
    assert set_up.returncode == 0, set_up.stdout + set_up.stderr

    with ExitStack() as stack:
        for name in LASTING:
            stack.enter_context(serving([*ENTRYPOINT, *services[name]["command"]], env, tmp_path / f"{name}.log"))
        for name in LASTING:
            check = services[name]["healthcheck"]["test"][1:]
            wait_until(lambda check=check: run(check).returncode == 0, f"{name} to be healthy", PATIENCE)
        http = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=90, trust_env=False))
        login = {"username": "admin", "password": (secrets / "admin").read_text().strip()}
        http.headers["Authorization"] = "Bearer " + http.post("/auth/token", json=login).json()["access_token"]
        dag = "/api/v2/dags/pca_on_demand"
        wait_until(lambda: http.patch(dag, json={"is_paused": False}).is_success, "the DAG to be parsed", PATIENCE)
        http.post(f"{dag}/dagRuns", json={"dag_run_id": "run", "logical_date": None}).raise_for_status()
        wait_until(lambda: http.get(f"{dag}/dagRuns/run").json()["end_date"], "the run to end", PATIENCE)
        page = http.get("/pca-ops/report/pca_on_demand", params={"run_id": "run", "task_id": "fit_and_score"})

    assert page.is_success, page.text
    assert "5,000 scored rows of this run in public.on_demand_synthetic_roasts" in Page(page.text).text("summary")
    assert (
        Database("postgresql", f"{postgresql_server}/warehouse").value(
            "SELECT count(*) FROM on_demand_synthetic_roasts"
        )
        == 5000
    )
