"""What is measured. Each suite yields the rows of one table, headings first."""

import json
import sys
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from subprocess import DEVNULL, run

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pca_ops
from benchmarks.data import Table, day
from benchmarks.race import OURS, PCA_OPS, Race, medians, timed
from benchmarks.serving import serving

POSTGRES = Table("postgresql", 1_000_000, 50)
DUCKDB = Table("duckdb", 2_000_000, 50)
SQLITE = Table("sqlite", 500_000, 50)


def label(table):
    name = {"postgresql": "PostgreSQL", "duckdb": "DuckDB", "sqlite": "SQLite", "mariadb": "MariaDB"}[table.db]
    rows = (
        f"{table.rows / 1e6:g}M"
        if table.rows >= 1e6
        else f"{table.rows // 1000}k"
        if table.rows >= 1000
        else table.rows
    )
    return f"{name}, {rows} × {table.features:,}{f', {table.variant}' if table.variant else ''}"


def ratio(peer, ours):
    return f"{peer.seconds / ours.seconds:.1f}×"


def _duel(warehouses, table, peer, repeats, job="fit_transform", **arguments):
    ours, theirs = Race(warehouses, table, **arguments).compare(job, ["cli", peer], repeats).values()
    return label(table), ours, peer, theirs, ratio(theirs, ours)


def headline(warehouses, repeats):
    yield "Table", "pca-ops", "Peer", "Peer's", "Ratio"
    for table in (POSTGRES, replace(POSTGRES, variant="mixed"), DUCKDB, SQLITE, replace(POSTGRES, rows=1000)):
        yield _duel(warehouses, table, "tuned", repeats)
    yield _duel(warehouses, Table("duckdb", 1_000_000, 20, "groups"), "tuned", repeats, group_by="g")
    yield _duel(warehouses, Table("postgresql", 1_000_000, 20, "groups"), "tuned", repeats, group_by="g")


def stock(warehouses, _):
    yield "Table", "pca-ops", "Peer", "Peer's", "Ratio"
    for table in (POSTGRES, Table("mariadb", 500_000, 50)):
        yield _duel(warehouses, table, "stock", 1)


def embeddings(warehouses, repeats):
    yield "Table", "pca-ops", "Peer", "Peer's", "Ratio"
    for db in ("duckdb", "postgresql"):
        yield _duel(warehouses, Table(db, 100_000, 1536, "array"), "tuned", repeats, n_components=64, scores_as="array")
    yield _duel(warehouses, Table("duckdb", 200, 10_000, "array"), "tuned", repeats)


def widest(warehouses, _):
    yield "Table", "fit"
    table = Table("duckdb", 20_000, 10_000, "array")
    yield label(table), Race(warehouses, table).run("cli", "fit")


def memory(warehouses, _):
    yield "Database", "1M × 50", "10M × 50", "Growth"
    for db in ("postgresql", "sqlite", "duckdb"):
        found = []
        for rows in (1_000_000, 10_000_000):
            race = Race(warehouses, table := Table(db, rows, 50))
            found.append(race.run("cli", "fit_transform", "by_cli"))
            race.clear("by_cli", *[table.name] * (rows > 1_000_000))
        yield label(table).split(",")[0], *found, f"{found[1].megabytes / found[0].megabytes:.2f}×"


def long_text(warehouses, _, kinds=("duckdb", "sqlite", "postgresql", "mariadb"), rows=100_000):
    """Peak memory with a kept column of 8 kB a row. The largest case needs some 35 GB of disk."""
    yield "Database", f"{rows:,} rows", "As many short rows first", f"{10 * rows:,} rows"
    for db in kinds:
        found = []
        for table in (Table(db, rows, 5, "text"), Table(db, 2 * rows, 5, "late_text"), Table(db, 10 * rows, 5, "text")):
            race = Race(warehouses, table, n_components=2, keep_columns="note")
            found.append(f"{race.run('cli', 'fit_transform', 'by_cli').megabytes:,.0f} MB")
            count = "SELECT count(*), sum(length(note)) FROM {}"
            assert race.db.query(count.format("by_cli")) == race.db.query(count.format(table.name))
            race.clear("by_cli", table.name)
        yield label(table).split(",")[0], *found


def rewrites(warehouses, repeats):
    yield "Table", "First write", "Replace", "Ratio"
    for table in (POSTGRES, DUCKDB, SQLITE):
        race, first, again = Race(warehouses, table), [], []
        for _ in range(repeats):
            first.append(race.run("cli", "fit_transform", "by_cli"))
            again.append(race.run("cli", "fit_transform", "by_cli", model_name=race.fitted))
            race.clear("by_cli")
        yield label(table), medians(first), medians(again), f"{medians(again).seconds / medians(first).seconds:.2f}×"


def one_day(warehouses, repeats):
    yield "Scores table", "Replace a day of 10k rows", "Merge it"
    for db in ("postgresql", "duckdb", "sqlite"):
        for days in (10, 1000):
            race = Race(warehouses, table := Table(db, 10_000 * days, 4, "days", days), n_components=2)
            race.run("cli", "fit_transform", "by_cli", time_column="seen")
            found = []
            for disposition in ("replace", "merge"):  # the first run of each builds its index
                runs = [
                    race.run("cli", "transform", "by_cli", **day(n), write_disposition=disposition)
                    for n in range(repeats + 1)
                ]
                found.append(f"{medians(runs[1:]).seconds:.2f} s")
            race.clear("by_cli", table.name)
            yield label(table), *found


def _through_each_door(name, race, job):
    found = race.compare(job, [*OURS, "tuned"], 1)
    return name, job, f"{found['tuned'].seconds:.2f} s", *(ratio(found["tuned"], found[door]) for door in OURS)


def shapes(warehouses, _):
    yield "Source", "Job", "Tuned peer", "CLI", "Python", "Operator"
    half = replace(POSTGRES, rows=500_000)
    tables = [Table("postgresql", 5_000_000, 5), Table("postgresql", 100_000, 500)]
    tables += [replace(half, variant=variant) for variant in ("uuid", "composite", "nulls", "view")]
    races = {label(table): (table, {"n_components": min(10, table.features - 2)}) for table in tables}
    races[f"{label(half)}, query"] = half, {"sql": f"SELECT * FROM {half.name} WHERE x0 > 9"}
    races[f"{label(half)}, window of 10%"] = replace(half, variant="days", days=10), day(3)
    for name, (table, arguments) in races.items():
        race = Race(warehouses, table, **arguments)
        for job in ("fit", "transform", "fit_transform"):
            yield _through_each_door(name, race, job)


def features(warehouses, _):
    yield "Feature", "Job", "Tuned peer", "CLI", "Python", "Operator"
    cases = {
        "none": ("", "fit_transform", {}),
        "group_by": ("groups", "fit_transform", {"group_by": "g"}),
        "weight_column": ("weights", "fit_transform", {"weight_column": "w"}),
        "categorical_columns": ("categories", "fit_transform", {"categorical_columns": "c1,c2"}),
        "kaiser": ("", "fit_transform", {"n_components": "kaiser"}),
        "mle": ("", "fit_transform", {"n_components": "mle"}),
        "varimax, whiten": ("", "fit_transform", {"rotation": "varimax", "whiten": True}),
        "top_contributors": ("", "fit_transform", {"top_contributors": 3}),
        "empirical limits": ("", "fit_transform", {"limits": "empirical"}),
        "reconstruct": ("", "reconstruct", {}),
        "drift": ("", "check_drift", {}),
    }
    for rows in (1000, 1_000_000):
        for name, (variant, job, arguments) in cases.items():
            race = Race(warehouses, Table("duckdb", rows, 20, variant), **arguments)
            yield _through_each_door(f"{name}, {rows:,} rows", race, job)


def shortcuts(warehouses, repeats):
    yield "Job on DuckDB", "pca-ops", "Tuned peer", "Ratio"
    for rows in (9000, 4_500_000):
        race = Race(warehouses, table := Table("duckdb", rows, 20, "days", 90))
        for number in range(89):
            pca_ops.fit(**race.arguments, model_name=table.name, rolling_windows=90, **day(number))
        ours = medians(
            [race.run("cli", "fit", model_name=table.name, rolling_windows=90, **day(89)) for _ in range(repeats)]
        )
        theirs = medians([race.run("tuned", "fit") for _ in range(repeats)])
        np.testing.assert_allclose(
            *(json.loads(t.printed)["explained_variance_ratio"] for t in (ours, theirs)), rtol=1e-9
        )
        yield f"A rolling fit of 90 days, {rows:,} rows, beside a full refit", ours, theirs, ratio(theirs, ours)
    for rows in (1000, 1_000_000):
        race = Race(warehouses, table := Table("duckdb", rows, 20))
        race.run("cli", "fit")
        race.run("tuned", "fit")
        select = pca_ops.export_sql(url=race.db.url, model_name=race.fitted, source_table=table.name)
        program = "import duckdb, sys; duckdb.connect(sys.argv[1]).execute('CREATE TABLE by_sql AS ' + sys.argv[2])"
        ours, theirs = (
            timed(sys.executable, "-c", program, race.db.parts.database, select),
            race.run("tuned", "transform", "by_tuned"),
        )
        race.check_tables(["by_sql"], "by_tuned")
        race.clear("by_sql", "by_tuned")
        yield f"Scoring {rows:,} rows by the exported SQL", ours, theirs, ratio(theirs, ours)


def in_memory(warehouses, _):
    yield "Model.transform", "pca-ops", "scikit-learn", "Ratio"
    for rows, p in ((100, 50), (1_000_000, 50), (5_000_000, 5), (100_000, 500)):
        race = Race(warehouses, Table("duckdb", 2000, p), n_components=min(10, p - 2))
        race.run("cli", "fit")
        model = pca_ops.load_model(url=race.db.url, model_name=race.fitted)
        fitted = race.db.frame(f"SELECT * EXCLUDE id FROM {race.table.name}")
        matrix = np.resize(fitted.to_numpy(), (rows, p))
        for data in (matrix, pd.DataFrame(matrix, columns=model.features)):
            pipeline = make_pipeline(StandardScaler(), PCA(model.n_components, svd_solver="full"))
            pipeline.fit(fitted.to_numpy() if data is matrix else fitted)
            expected = np.abs(pipeline.transform(data)) * np.sqrt(1 - 1 / len(fitted))
            np.testing.assert_allclose(np.abs(model.transform(data)), expected, atol=1e-8)
            ours, theirs = (_median_seconds(each.transform, data) for each in (model, pipeline))
            yield (
                f"{type(data).__name__}, {rows:,} × {p}",
                f"{ours * 1e3:.2f} ms",
                f"{theirs * 1e3:.2f} ms",
                f"{theirs / ours:.1f}×",
            )


def _median_seconds(function, *arguments, **keywords):
    return np.median(timeit.repeat(lambda: function(*arguments, **keywords), number=1, repeat=5))


def overheads(warehouses, repeats):
    yield "What", "Time"
    yield "pca-ops --help", f"{medians([timed(PCA_OPS, '--help') for _ in range(5)]).seconds:.2f} s"
    found = Race(warehouses, replace(POSTGRES, rows=1000)).compare("fit_transform", ["operator", "python"], repeats)
    for door, timing in found.items():
        yield f"A job of 1,000 rows on PostgreSQL, through {door}", f"{timing.seconds:.2f} s"

    race = Race(warehouses, POSTGRES)
    race.run("cli", "fit_transform", "by_cli")
    yield (
        "The report of a 1M-row scores table",
        f"{_median_seconds(pca_ops.render_report, url=race.db.url, model_name=race.fitted):.2f} s",
    )
    yield (
        "PostgreSQL's floor at 1M × 50",
        f"{np.median([_floor(race, warehouses.folder) for _ in range(repeats)]):.2f} s",
    )
    race.clear("by_cli")

    for db in ("duckdb", "postgresql"):
        race = Race(warehouses, Table(db, 100, 1536, "array"))
        job = race.arguments | {"model_name": "wide"}
        fits = [_median_seconds(pca_ops.fit, **job | {"n_components": k}, promote=False) for k in (1, 64)]
        loading = _median_seconds(pca_ops.load_model, url=race.db.url, model_name="wide", model_version=10)
        yield (
            f"Storing and loading 98,304 loadings, {label(race.table).split(',')[0]}",
            f"{fits[1] - fits[0]:.2f} s + {loading:.2f} s",
        )


def _floor(race, folder):
    """The server alone: two halves of the table sent as a binary COPY, then the scores taken in as one."""

    def psql(command):
        run(["psql", race.db.url, "-v", "ON_ERROR_STOP=1", "-c", command], check=True, stdout=DEVNULL)

    psql(rf"\copy by_cli TO '{folder}/scores' (FORMAT binary)")
    race.db.execute("DROP TABLE IF EXISTS taken", "CREATE TABLE taken (LIKE by_cli)", "CHECKPOINT")
    middle = race.db.value(f"SELECT relpages / 2 FROM pg_class WHERE relname = '{race.table.name}'")
    halves = [
        f"COPY (SELECT * FROM {race.table.name} WHERE ctid {test} '({middle},0)') TO STDOUT (FORMAT binary)"
        for test in ("<", ">=")
    ]
    started = time.perf_counter()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(psql, halves))
    psql(rf"\copy taken FROM '{folder}/scores' (FORMAT binary)")
    return time.perf_counter() - started


SUITES = [
    headline,
    stock,
    rewrites,
    one_day,
    memory,
    long_text,
    serving,
    overheads,
    shapes,
    features,
    shortcuts,
    in_memory,
    embeddings,
    widest,
]
