"""Makes the dumps beside this file: what the first release stored from synthetic rows, in registry format 1.

mkdir old && git archive a35d0fe pca_ops | tar -x -C old
PYTHONPATH=old:. python -P tests/registry/format_1/record.py
"""

import gzip
import re
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pandas as pd

from pca_ops.registry.migrations import MIGRATIONS
from tests.support import databases, oracle, servers

MODELS = {
    "grouped": {"group_by": "region", "exclude_columns": "tier"},
    "coded": {"categorical_columns": "tier", "on_missing": "mean", "rotation": "varimax", "whiten": True},
}


def fill(db):
    rows = oracle.table(72, 4).assign(
        region=["north", "süd 'x'"] * 36,
        tier=["a", "b", None] * 24,
        seen=pd.date_range("2024-01-01", periods=72, freq="h"),
    )
    rows.loc[5, "x1"] = None
    db.put("source", rows, key=["id"])
    for name, options in MODELS.items():
        db.run("fit", model_name=name, n_components=1, **options)
        db.run("fit_transform", model_name=name, destination_table=f"{name}_scores", n_components=2, **options)
        db.run("check_drift", model_name=name, on_drift="report")
        db.run("export_sql", model_name=name, source_table="source", view=f"{name}_live")
    db.run("fit", model_name="grouped", n_components=3, **MODELS["grouped"])
    db.run("promote", model_name="grouped", model_version=2)
    for day in (1, 2):
        window = {"time_column": "seen", "window_start": f"2024-01-0{day}", "window_end": f"2024-01-0{day + 1}"}
        db.run("fit", model_name="rolling", n_components=2, rolling_windows=2, **window)
    db.run("transform", model_name="rolling", destination_table="rolling_scores")
    db.run("reconstruct", model_name="rolling", destination_table="rebuilt")


def dump(db):
    url = db.parts
    if db.kind == "postgresql":
        text = subprocess.check_output(["pg_dump", "--rows-per-insert=500", "--no-owner", db.url], text=True)
        return re.sub(r"(?m)^(\\|--).*\n", "", text)
    if db.kind == "mariadb":
        place = [f"--host={url.host}", f"--port={url.port}", "--user=root", url.database]
        options = ["--no-defaults", "--compact", "--hex-blob", "--default-character-set=utf8mb4"]
        text = subprocess.check_output(["mariadb-dump", *options, *place], text=True)
        return re.sub(r"(?m)^/\*(M?!999999|!50013 DEFINER).*\n", "", text)
    if db.kind == "sqlite":
        with closing(db.connect()) as connection:
            return "\n".join(connection.iterdump())
    lines = []
    for table, create in db.query("SELECT table_name, sql FROM duckdb_tables()"):
        lines.append(create)
        for row in db.query(f"SELECT COLUMNS(*)::VARCHAR FROM {table}"):
            cells = ("NULL" if cell is None else "'" + cell.replace("'", "''") + "'" for cell in row)
            lines.append(f"INSERT INTO {table} VALUES ({', '.join(cells)});")
    return "\n".join([*lines, *(sql for (sql,) in db.query("SELECT sql FROM duckdb_views WHERE NOT internal"))])


def record(db):
    fill(db)
    Path(__file__).with_name(f"{db.product}.sql.gz").write_bytes(gzip.compress(dump(db).encode(), mtime=0))


if __name__ == "__main__":
    assert len(MIGRATIONS) == 1, "Put the first release on PYTHONPATH"
    with tempfile.TemporaryDirectory() as folder:
        for kind in ("duckdb", "sqlite"):
            record(databases.in_file(kind, Path(folder)))
    for kind, server in {"postgresql": servers.postgres, "mariadb": servers.mariadb, "mysql": servers.mysql}.items():
        with server() as (url, _):
            record(databases.on_server(kind, url))
