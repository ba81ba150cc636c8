"""A role with the reader's grants of docs/tables.md, and no others."""

import re
from pathlib import Path

import pytest

import pca_ops
from tests.support import oracle

PAGE = (Path(__file__).parents[2] / "docs" / "tables.md").read_text()
GRANTS = re.findall(r"```pgsql\n(.*?)```", PAGE, re.DOTALL)[0]
TABLES = re.findall(r"\b_?pca_\w+", GRANTS)


def reader(db, tables):
    name = db.parts.database
    if db.kind == "postgresql":
        role = name
        db.execute("REVOKE ALL ON SCHEMA public FROM PUBLIC", f"CREATE ROLE {role} LOGIN PASSWORD 'p'")
        db.execute(GRANTS.replace("TO bi", f"TO {role}"))
    else:
        role = f"{name}@localhost"
        db.execute(f"CREATE USER {role} IDENTIFIED BY 'p'", *(f"GRANT SELECT ON {table} TO {role}" for table in TABLES))
    db.execute(*(f"GRANT SELECT ON {table} TO {role}" for table in tables))
    return db.url_with(username=name, password="p")


@pytest.mark.slow
@pytest.mark.parametrize("db", ["postgresql", "mariadb"], indirect=True)
def test_the_documented_grants_serve_every_job_that_only_looks(db):
    db.put("source", oracle.table(1200))
    db.run("fit"), db.run("fit_transform", supplementary_columns="x4"), db.run("check_drift")
    url = reader(db, ["source", "scores"])
    assert db.run("load_model", url=url).describe() == db.run("load_model").describe()
    assert pca_ops.list_models(url=url) == pca_ops.list_models(url=db.url)
    for job, arguments in {"export_model": {}, "export_sql": {"source_table": "source"}, "render_report": {}}.items():
        assert db.run(job, url=url, **arguments) == db.run(job, **arguments)
    with db.refuses("denied"):
        db.run("promote", url=url, model_version=1)


def test_the_page_names_every_table_and_grants_all_that_a_reader_may_want(lite):
    lite.put("source", oracle.table())
    lite.run("fit")
    registry = lite.tables() - {"source"}
    assert registry <= set(re.findall(r"`(\w+)`", PAGE))
    assert registry - set(TABLES) == {"_pca_window_moments"}
