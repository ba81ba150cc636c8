"""`python -m demo.ui` as a user meets it: in Chromium, over HTTP, and at Ctrl-C. One Airflow serves every test."""

import json
import os
import re
import select
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import duckdb
import httpx
import psutil
import pytest
from playwright.sync_api import expect

from demo import CHECKOUT, warehouse
from demo.local_airflow import RELEASE
from tests.airflow.runners import connection_to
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
from airflow.sdk import DAG, task_group

from pca_airflow.operators import PCAFitOperator


class Ours(PCAFitOperator):
    pass


with DAG("mapped", schedule=None, is_paused_upon_creation=False):
    EmptyOperator(task_id="other")
    fit = PCAFitOperator.partial(task_id="fit", conn_id="stored", source_table="synthetic_roasts", group_by="style")
    fit.expand(model_name=["first", "second"])

    @task_group
    def again():
        Ours(task_id="fit", conn_id="stored", source_table="synthetic_roasts", model_name="pass_{{ ti.region_index }}")

    if hasattr(again, "loop"):  # since Airflow 3.4
        again.loop(max_iterations=2)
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

    def wait_for(self, dag_id, run_id, expected="success"):
        def state():
            return self.api("GET", f"dags/{dag_id}/dagRuns/{run_id}")["state"]

        wait_until(lambda: state() in ("success", "failed"), f"{dag_id} to end", PATIENCE)
        assert state() == expected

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
def ui(tmp_path_factory, new_airflow):
    state = tmp_path_factory.mktemp("ui")
    new_airflow(state / "airflow-ui")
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
    ui.wait_for("mapped", "run")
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


def test_the_plugin_knows_every_operator_and_loads_no_route_or_maths(tmp_path):
    probe = """
import sys
from pca_airflow.plugin import OUR_FIELD
assert not {"pca_airflow.tab", "pca_ops.report", "pyarrow"} & sys.modules.keys()
from pca_airflow import operators
assert all(OUR_FIELD in kind.template_fields for kind in operators.PCAOperator.__subclasses__())
"""
    env = os.environ | {"AIRFLOW_HOME": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", probe], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def submit_form(ui, tab, expected="success", **fields):
    """Fill in the form, wait for its run, and open its task."""
    tab.goto(ui.address)
    tab.get_by_test_id("trigger-dag-button").click()
    for name, value in fields.items():
        field = tab.locator(f"[name=element_{name}]")
        if name == "n_components" and not field.is_visible():  # some releases start with its section folded
            tab.get_by_role("button", name="Model").click()
        field.fill(value)
        tab.keyboard.press("Tab")
    tab.get_by_test_id("trigger-dag-submit").click()
    tab.wait_for_url("**/runs/**")
    run_id = ui.api("GET", "dags/pca_on_demand/dagRuns?order_by=-run_after")["dag_runs"][0]["dag_run_id"]
    ui.wait_for("pca_on_demand", run_id, expected)
    tab.get_by_test_id(f"grid-{run_id}-fit_and_score").click()


def test_from_the_trigger_form_to_the_charts(ui, tab, pg):
    warehouse.create_in_postgres(pg.url)
    ui.api("POST", "connections", connection_id="on_postgres", **connection_to(pg))
    submit_form(ui, tab, conn_id="on_postgres", keep_columns="style\nplanted_fault", n_components="4")
    assert pg.value("SELECT count(top_feature_1) FROM on_demand_synthetic_roasts") > 0
    tab.get_by_role("link", name="PCA report").click()
    frame = tab.frame_locator("iframe")
    assert frame.locator(".lead").last.inner_text().startswith("4 components keep")
    assert frame.locator("#scree .bar.c0").count() == 4
    assert frame.locator("#circle .arrow").count() == frame.locator("#loadings tbody tr").count() == 10
    assert frame.locator("#scores .dot").count() == frame.locator("#limits .dot").count() > 2000
    assert "medium" in frame.locator("#scores .legend").inner_text()

    # The frame follows Airflow's theme, not the system's.
    frame.locator("html[data-theme=light]").wait_for()
    tab.evaluate("document.documentElement.classList.replace('light', 'dark')")
    frame.locator("html[data-theme=dark]").wait_for()


def test_a_mistake_in_the_form_shows_as_its_message_and_fix(ui, tab):
    submit_form(ui, tab, "failed", source_table="synthetic_toasts")
    fix = tab.get_by_text("'synthetic_roasts'?").first
    expect(fix).to_be_in_viewport(ratio=1, timeout=90_000)
    if RELEASE >= (3, 4):  # older ones fold only a group that has an end
        expect(tab.get_by_text("task_runner.py").last).not_to_be_visible()
    tab.get_by_role("link", name="PCA report").click()
    shown = tab.frame_locator("iframe").locator("main").inner_text()
    assert shown.startswith("This task failed. source_table: there is no table or view 'synthetic_toasts'")
    assert shown.endswith("Did you mean 'synthetic_roasts'?")


@pytest.mark.since_airflow(3, 4)
def test_each_iteration_of_a_loop_has_its_own_report_and_a_subclass_has_the_tab(ui, mapped, tab):
    found = ui.api("GET", "dags/mapped/dagRuns/run/taskInstances?task_id=again.fit")["task_instances"]
    assert len(found) == 2
    for ti in found:
        iteration = f"region_id={ti['region_id']}&region_index={ti['region_index']}"
        tab.goto(str(ui.http.base_url.join(f"/dags/mapped/runs/run/tasks/again.fit?{iteration}")))
        tab.get_by_role("link", name="PCA report").click()
        assert tab.frame_locator("iframe").locator("h1").inner_text() == f"pass_{ti['region_index']}"
    assert "several iterations" in ui.report(task_id="again.fit", map_index=-1).text


def test_an_edited_xcom_changes_nothing_that_the_tab_opens_or_shows(ui, mapped, tmp_path):
    page, entries = ui.report_once_free().text, "dags/mapped/dagRuns/run/taskInstances/{}/xcomEntries"
    pointer = ui.api("GET", f"{entries.format('fit')}/pca_report?map_index=0")["value"]
    assert ui.http.get(pointer["path"]).is_success and "/tasks/fit/mapped/0/plugin/pca-report" in pointer["path"]
    with socket.create_server(("127.0.0.1", 0)) as other:
        place = {"conn_type": "postgres", "host": "127.0.0.1", "port": other.getsockname()[1]}
        ui.api("POST", "connections", connection_id="private", **place)
        edits = [{"model_name": "second"}, {"conn_id": "private"}, {"hook_params": {"database": str(tmp_path / "db")}}]
        for edit in edits:
            ui.api("PATCH", f"{entries.format('fit')}/pca_report", value=pointer | edit, map_index=0)
            assert ui.report_once_free().text == page
        ui.api("POST", entries.format("other"), key="pca_report", value=pointer)
        assert ui.report(task_id="other", map_index=-1).status_code == 404
        assert not select.select([other], [], [], 0)[0]


def test_a_run_keeps_its_report_once_airflow_drops_its_rendered_fields(ui):
    for run_id in ("older", "newer"):
        conf = {"source_table": "synthetic_customers", "destination_table": run_id}
        ui.api("POST", "dags/pca_on_demand/dagRuns", dag_run_id=run_id, logical_date=None, conf=conf)
    for run_id in ("older", "newer"):
        ui.wait_for("pca_on_demand", run_id)
    with closing(sqlite3.connect(ui.state / "airflow-ui" / "airflow.db", timeout=60)) as metadata, metadata:
        older = "SELECT id FROM task_instance WHERE run_id = 'older'"
        fields = f"rtif_v2 WHERE task_instance_id IN ({older})"
        if RELEASE < (3, 4):
            fields = "rendered_task_instance_fields WHERE run_id = 'older'"
        assert metadata.execute(f"DELETE FROM {fields}").rowcount == 1
    page = ui.report_once_free("pca_on_demand", run_id="older", task_id="fit_and_score", map_index=-1)
    assert "<h1>on_demand.older</h1>" in page.text


def test_a_mapped_task_has_its_own_report_and_a_group_chosen_by_keyboard_survives_a_reload(ui, mapped, tab):
    tab.goto(str(ui.http.base_url.join("/dags/mapped/runs/run/tasks/fit/mapped/1")))
    tab.get_by_role("link", name="PCA report").click()
    frame = tab.frame_locator("iframe")
    assert frame.locator("h1").inner_text() == "second"
    assert "5,000 rows read" in " ".join(frame.locator("#run").inner_text().split())
    first, second = (link.inner_text() for link in frame.locator("#groups a[href]").all()[:2])
    frame.locator("#groups a").first.focus()
    tab.keyboard.press("Tab")
    tab.keyboard.press("Enter")
    frame.locator("#shown-group .name", has_text=second).wait_for()
    tab.reload()
    frame.locator("#shown-group .name", has_text=second).wait_for()
    frame.get_by_role("link", name="see all groups").click()
    frame.locator("#shown-group .name", has_text=first).wait_for()
    assert "<h1>first</h1>" in ui.report_once_free(map_index=0).text


@pytest.mark.since_airflow(3, 4)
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


def test_an_ended_login_gets_a_link_that_leads_back_to_the_report(ui, mapped, tab):
    tab.goto(str(ui.http.base_url.join("/dags/mapped/runs/run/tasks/fit/mapped/1")))
    tab.get_by_role("link", name="PCA report").click()
    frame = tab.frame_locator("iframe")
    frame.locator("#summary").wait_for()
    # Only the frame loses its login, or Airflow's own page would leave for the form first.
    tab.route("**/pca-ops/**", lambda route: route.fulfill(**anonymous(route.request.url)), times=1)
    tab.frames[1].evaluate("location.reload()")
    frame.get_by_role("link", name="Sign in").click()
    frame.locator("input[name=username]").fill("admin")
    frame.locator("input[name=password]").fill(ui.password)
    frame.locator("button[type=submit]").click()
    assert frame.locator("#summary").is_enabled() and frame.locator("h1").inner_text() == "second"


def anonymous(url):
    answer = httpx.get(url, trust_env=False)
    return {"status": answer.status_code, "content_type": "text/html", "body": answer.text}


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
