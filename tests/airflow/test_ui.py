"""`python -m demo.ui` as a user meets it: in Chromium, over HTTP, and at Ctrl-C. One Airflow serves every test."""

import json
import os
import re
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import duckdb
import httpx
import psutil
import pytest

from demo import CHECKOUT
from tests.report.reading import Page, chromium
from tests.support.servers import free_port, wait_until

pytestmark = pytest.mark.slow

PATIENCE = 300
ACCESS = """
from pathlib import Path

from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class Choosy(SimpleAuthManager):
    def is_authorized_dag(self, *, user, details=None, **more):
        denied = Path(__file__).with_name("denied").read_text()
        if details and denied == f"{user.username} {details.id}":
            return False
        return super().is_authorized_dag(user=user, details=details, **more)
"""
DAG = """
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG

from pca_airflow.operators import PCAFitOperator

with DAG("mapped", schedule=None, is_paused_upon_creation=False):
    EmptyOperator(task_id="other")
    fit = PCAFitOperator.partial(task_id="fit", conn_id="stored", source_table="synthetic_roasts", group_by="style")
    fit.expand(model_name=["first", "second"])
"""


@dataclass
class UI:
    process: subprocess.Popen
    state: Path
    address: str
    password: str
    http: httpx.Client  # signed in

    def api(self, method, path, **body):
        return self.http.request(method, f"/api/v2/{path}", json=body or None).raise_for_status().json()

    def wait_for_success(self, dag_id, run_id):
        def state():
            return self.api("GET", f"dags/{dag_id}/dagRuns/{run_id}")["state"]

        wait_until(lambda: state() in ("success", "failed"), f"{dag_id} to end", PATIENCE)
        assert state() == "success"

    def report(self, dag_id="mapped", **query):
        query = {"run_id": "run", "task_id": "fit", "map_index": 0} | query
        return self.http.get(f"/pca-ops/report/{dag_id}", params=query)

    def report_once_free(self, *dag_id, **query):
        def unless_busy():
            answer = self.report(*dag_id, **query)
            return answer.status_code != 503 and answer

        return wait_until(unless_busy, "the database to be free", PATIENCE)


def configure(home):
    """What the tests add to the demo: a DAG, and an auth manager that can deny one user one DAG."""
    for name, text in {"config/access.py": ACCESS, "config/denied": "", "more/mapped.py": DAG}.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    local = "airflow.dag_processing.bundles.local.LocalDagBundle"
    folders = {"examples": {}, "more": {"path": str(home / "more")}}
    bundles = [{"name": name, "classpath": local, "kwargs": where} for name, where in folders.items()]
    (home / "airflow.cfg").write_text(
        f"[core]\nauth_manager = access.Choosy\n[dag_processor]\ndag_bundle_config_list = {json.dumps(bundles)}\n"
    )


@pytest.fixture(scope="module")
def ui(tmp_path_factory):
    state = tmp_path_factory.mktemp("ui")
    configure(state / "airflow-ui")
    command, log = [sys.executable, "-m", "demo.ui", "--state", state, "--port", str(free_port())], state / "output"
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=CHECKOUT, stdout=output, stderr=output, start_new_session=True) as process,
    ):
        try:
            wait_until(lambda: "Ctrl-C" in log.read_text() or process.poll() is not None, "the login", PATIENCE)
            printed = dict(re.findall(r"(Address|Username|Password): +(\S+)", log.read_text()))
            assert len(printed) == 3, log.read_text()
            with httpx.Client(base_url=httpx.URL(printed["Address"]).join("/"), timeout=90, trust_env=False) as http:
                login = {"username": printed["Username"], "password": printed["Password"]}
                http.headers["Authorization"] = "Bearer " + http.post("/auth/token", json=login).json()["access_token"]
                yield UI(process, state, printed["Address"], printed["Password"], http)
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def mapped(ui):
    """A finished run of the mapped DAG, on a connection that lives in Airflow's own database."""
    ui.api("POST", "connections", connection_id="stored", conn_type="duckdb", host=str(ui.state / "warehouse.duckdb"))
    wait_until(lambda: ui.http.get("/api/v2/dags/mapped").is_success, "the mapped DAG to be parsed", PATIENCE)
    ui.api("POST", "dags/mapped/dagRuns", dag_run_id="run", logical_date=None)
    ui.wait_for_success("mapped", "run")
    assert ui.report_once_free().is_success


@pytest.fixture(scope="module")
def tab(ui):
    with chromium() as browser:
        # Wide, or Airflow folds the last tabs into a menu.
        tab = browser.new_page(viewport={"width": 2000, "height": 1000}, locale="en-US")
        tab.set_default_timeout(90_000)
        tab.goto(ui.address)
        tab.fill("input[name=username]", "admin")
        tab.fill("input[name=password]", ui.password)
        tab.click("button[type=submit]")
        tab.get_by_test_id("trigger-dag-button").wait_for()
        yield tab


def test_the_plugin_names_every_operator_and_loads_no_route_or_maths(tmp_path):
    probe = """
import sys
from pca_airflow.plugin import OPERATORS
assert not {"pca_airflow.tab", "pca_ops.report", "pyarrow"} & sys.modules.keys()
from pca_airflow import operators
assert {kind.__name__ for kind in operators.PCAOperator.__subclasses__()} == set(OPERATORS)
"""
    env = os.environ | {"AIRFLOW_HOME": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", probe], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_from_the_trigger_form_to_the_charts(ui, tab):
    tab.goto(ui.address)
    tab.get_by_test_id("trigger-dag-button").click()
    tab.fill("[name=element_n_components]", "4")
    tab.keyboard.press("Tab")
    tab.get_by_test_id("trigger-dag-submit").click()
    tab.wait_for_url("**/runs/**")
    (run,) = ui.api("GET", "dags/pca_on_demand/dagRuns")["dag_runs"]
    ui.wait_for_success("pca_on_demand", run["dag_run_id"])
    ui.report_once_free("pca_on_demand", run_id=run["dag_run_id"], task_id="fit_and_score", map_index=-1)

    tab.get_by_test_id(f"grid-{run['dag_run_id']}-fit_and_score").click()
    tab.get_by_role("link", name="PCA report").click()
    frame = tab.frame_locator("iframe")
    assert frame.locator(".lead").inner_text().startswith("4 components keep")
    assert frame.locator("#scree .bar").count() == 4
    assert frame.locator("#circle .arrow").count() == frame.locator("#loadings tbody tr").count() == 10
    assert frame.locator("#scores .dot").count() == frame.locator("#limits .dot").count() > 2000
    assert "medium" in frame.locator("#scores .legend").inner_text()

    # The frame follows Airflow's theme, not the system's.
    frame.locator("html[data-theme=light]").wait_for()
    tab.evaluate("document.documentElement.classList.replace('light', 'dark')")
    frame.locator("html[data-theme=dark]").wait_for()


def test_a_mapped_task_has_its_own_report_with_a_choice_of_groups(ui, mapped, tab):
    tab.goto(str(ui.http.base_url.join("/dags/mapped/runs/run/tasks/fit/mapped/1")))
    tab.get_by_role("link", name="PCA report").click()
    frame = tab.frame_locator("iframe")
    assert frame.locator("h1").inner_text() == "second"
    other = frame.locator("#groups tbody tr").last
    key = other.get_attribute("data-group")
    other.click()
    frame.locator("#shown-group .name", has_text=key).wait_for()
    assert "<h1>first</h1>" in ui.report_once_free(map_index=0).text


def test_other_operators_have_no_tab(ui, mapped, tab):
    tab.goto(str(ui.http.base_url.join("/dags/mapped/runs/run/tasks/other")), wait_until="networkidle")
    tab.get_by_text("EmptyOperator").first.wait_for()
    tab.get_by_role("link", name="XCom").wait_for()
    assert tab.get_by_role("link", name="PCA report").count() == 0


def test_a_request_without_a_login_is_refused(ui, mapped):
    url = ui.report_once_free().url
    assert httpx.get(url, trust_env=False).status_code == 401
    assert httpx.get(url, headers={"Authorization": "Bearer mistyped"}, trust_env=False).status_code == 403
    for path in ("/pca-ops/docs", "/pca-ops/openapi.json"):
        assert httpx.get(url.join(path), trust_env=False).status_code == 404


def test_a_user_who_may_not_read_the_dag_is_refused(ui, mapped):
    denied = ui.state / "airflow-ui" / "config" / "denied"
    denied.write_text("admin mapped")
    try:
        refused = ui.report()
        elsewhere = ui.report("pca_on_demand")
    finally:
        denied.write_text("")
    assert refused.status_code == 403 and "first" not in refused.text
    assert "no result yet" in elsewhere.text
    assert ui.report_once_free().is_success


def test_the_url_chooses_no_connection_model_or_table(ui, mapped):
    extra = {"conn_id": "absent", "model_name": "second", "destination_table": "synthetic_roasts", "color_by": "id"}
    page = ui.report_once_free()
    assert "3 groups of style" in Page(page.text).text("summary")
    assert ui.report_once_free(**extra).text == page.text


@pytest.mark.parametrize("query", [{"run_id": "later"}, {"task_id": "other"}, {"map_index": 2}])
def test_a_task_without_a_result_gets_a_sentence(ui, mapped, query):
    assert "This task has no result yet" in ui.report(**query).text


def test_a_locked_database_gives_a_busy_page(ui, mapped):
    with duckdb.connect(ui.state / "warehouse.duckdb"):
        busy = ui.report()
    assert busy.status_code == 503 and "busy" in busy.text and "Reload" in busy.text
    assert ui.report_once_free().is_success


def test_a_second_start_in_the_same_folder_is_refused(ui):
    second = subprocess.run(ui.process.args[:5], cwd=CHECKOUT, capture_output=True, text=True, timeout=PATIENCE)
    assert second.returncode == 1 and "already running" in second.stderr


def test_it_listens_on_loopback_and_ctrl_c_leaves_no_process(ui):
    """Last, as it stops the Airflow that the others share."""
    started = psutil.Process(ui.process.pid).children(recursive=True)
    pids = {process.pid for process in started}
    assert {c.laddr.ip for c in psutil.net_connections() if c.pid in pids and c.status == "LISTEN"} == {"127.0.0.1"}
    os.killpg(ui.process.pid, signal.SIGINT)  # as a terminal does
    assert ui.process.wait(PATIENCE) == 0
    wait_until(lambda: all(map(has_ended, started)), "every process to end")
    assert (ui.state / "output").read_text().endswith("Airflow has stopped.\n")


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
