"""The built wheel, installed without extras in a clean environment outside the checkout."""

import json
import socket
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from tests.support import oracle
from tests.support.installing import UV, environment, run, succeed

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, so that a file missing from either is noticed."""
    folder = tmp_path_factory.mktemp("dist")
    succeed(*UV, "build", "--out-dir", folder, CHECKOUT, cwd=folder)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """The environment's programs."""
    return environment(tmp_path_factory.mktemp("venv"), wheel, CHECKOUT / "constraints.txt")


def test_the_wheel_holds_both_packages_whole_and_nothing_else(wheel):
    sources = {
        str(file.relative_to(package.parent))
        for package in (CHECKOUT / "pca_ops", CHECKOUT / "plugins" / "pca_airflow")
        for file in package.rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == sources


def test_the_plain_install_has_neither_airflow_nor_pandas(installed, tmp_path):
    script = "from importlib.util import find_spec as f; print(f('airflow'), f('pandas'), f('pca_ops').origin)"
    airflow, pandas, origin = succeed(installed / "python", "-c", script, cwd=tmp_path).split()
    assert (airflow, pandas) == ("None", "None")
    assert Path(origin).is_relative_to(installed.parent)


@pytest.mark.parametrize("kind", ["duckdb", "sqlite"])
def test_the_plain_install_runs_the_main_job(installed, new_db, kind, tmp_path):
    db, table = new_db(kind), oracle.table()
    db.put("source", table)
    job = "fit-transform --source-table source --model-name m --n-components 2 --destination-table scores --json"
    assert (
        json.loads(succeed(installed / "pca-ops", *job.split(), "--url", db.url, cwd=tmp_path))["rows_written"] == 200
    )
    matrix = oracle.features(table)
    oracle.Oracle(matrix, 2).check(db.frame("SELECT * FROM scores ORDER BY id"), matrix)


@pytest.mark.parametrize(("scheme", "extra"), [("postgresql", "postgres"), ("mysql", "mysql"), ("sc", "spark")])
def test_a_missing_extra_is_named(installed, duck, scheme, extra, tmp_path):
    job = ["fit", "--source-table", "source", "--model-name", "m", "--destination-url", duck.url]
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"{scheme}://127.0.0.1:{deaf.getsockname()[1]}/"
        done = run(installed / "pca-ops", *job, "--url", url, cwd=tmp_path)
    assert done.returncode == 1
    assert f"pca-ops[{extra}]" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_operators_name_the_airflow_extra(installed, tmp_path):
    assert "pca-ops[airflow]" in run(installed / "python", "-c", "import pca_airflow.operators", cwd=tmp_path).stderr


def test_the_plain_install_knows_its_release_and_names_the_sklearn_extra(installed, wheel, tmp_path):
    assert succeed(installed / "pca-ops", "--version", cwd=tmp_path).split() == ["pca-ops", wheel.name.split("-")[1]]
    script = "import pca_ops; pca_ops.Model.from_sklearn(None)"
    assert "pca-ops[sklearn]" in run(installed / "python", "-c", script, cwd=tmp_path).stderr


def resolved(*requirements, tmp_path):
    """The names of all that an install would hold."""
    (tmp_path / "wanted.txt").write_text("\n".join(requirements))
    command = [*UV, "pip", "compile", "--no-header", "--no-annotate", "--constraint", CHECKOUT / "constraints.txt"]
    lines = succeed(*command, "--python", sys.executable, "wanted.txt", cwd=tmp_path).splitlines()
    return {Requirement(line).name for line in lines}


def test_the_airflow_extra_adds_no_provider_to_airflows_own(wheel, tmp_path):
    ours = resolved(f"pca-ops[airflow] @ {wheel.as_uri()}", tmp_path=tmp_path)
    added = ours - resolved("apache-airflow", tmp_path=tmp_path)
    assert "duckdb" in added
    assert not [name for name in added if "airflow" in name]


def test_the_spark_extra_shares_its_package_with_airflows_provider(wheel, tmp_path):
    both = resolved(f"pca-ops[spark] @ {wheel.as_uri()}", "apache-airflow-providers-apache-spark", tmp_path=tmp_path)
    assert {name for name in both if name.startswith("pyspark")} == {"pyspark-client"}


def test_each_lower_bound_is_the_release_that_the_oldest_set_tests():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    extras = [line for name in ("airflow", "postgres", "mysql") for line in project["optional-dependencies"][name]]
    lines = (CHECKOUT / "constraints-oldest.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    for needed in map(Requirement, project["dependencies"] + extras):
        for bound in (each.version for each in needed.specifier if each.operator == ">="):
            assert Version(pins[needed.name]).release[:2] == (*Version(bound).release, 0)[:2], needed
