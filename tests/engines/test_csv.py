"""CSV files as people save them, through DuckDB's read_csv and imported into SQLite. The data is synthetic."""

import csv
import io
import re

import numpy as np
import pandas as pd
import pytest
from statsmodels import datasets

from pca_ops import UserError
from tests.support import oracle
from tests.support.databases import quote

FRAME = oracle.table(30, 3).round(2)
CLEAN = FRAME.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)
NEGATIVE = (-FRAME.abs()).assign(id=FRAME["id"]).to_csv(index=False)


def line(label, values):
    return ",".join([label, *(f"{value:.2f}" for value in values)]) + "\n"


def with_column(**columns):
    return FRAME.assign(**columns).to_csv(index=False)


SUMS = FRAME.drop(columns="id").sum()
SUBTOTALS = "".join(
    part.to_csv(index=False, header=False) + line("Subtotal", part.drop(columns="id").sum())
    for part in (FRAME[:10], FRAME[10:])
)


@pytest.fixture(params=["duckdb", "sqlite"])
def job(request, new_db, tmp_path):
    """Runs a job on a file's text."""
    db = new_db(request.param)

    def run(name, text, options="", separator=",", **more):
        if db.kind == "duckdb":
            (path := tmp_path / "in.csv").write_bytes(text.encode())
            return db.run(name, sql=f"FROM read_csv(:path{options})", parameters={"path": str(path)}, **more)
        # As the sqlite3 shell's .import does: all is text, and the first line settles the number of columns.
        header, *rows = csv.reader(io.StringIO(text.removeprefix("\ufeff")), delimiter=separator)
        names = [quote(name or f"?_{i + 1}") + " TEXT" for i, name in enumerate(header)]
        db.execute("DROP TABLE IF EXISTS source", f"CREATE TABLE source ({', '.join(names)})")
        db.append("source", pd.DataFrame([[*(row or [""]), *[None] * len(header)][: len(header)] for row in rows]))
        return db.run(name, **more)

    run.db = db
    return run


@pytest.mark.parametrize(
    ("text", "separator"),
    [
        ("\ufeff" + CLEAN.replace("\n", "\r\n") + "\r\n", ","),
        (FRAME.to_csv(index=False, sep=";", quoting=1), ";"),
        (CLEAN + ",,,\n,,,\n", ","),
        (CLEAN.replace("\n7,", "\n\n7,").replace("\n9,", "\n,,,\n9,"), ","),
        (CLEAN.replace("\n", ",\n"), ","),
    ],
    ids=["windows", "semicolons", "bare separators", "empty rows", "trailing separator"],
)
def test_the_clean_files_result(job, text, separator):
    for name, more in [("fit_transform", {"n_components": 2}), ("transform", {})]:
        assert job(name, text, separator=separator, **more).rows_read == len(FRAME)
        scores = job.db.frame("SELECT * FROM scores ORDER BY CAST(id AS INTEGER)")
        oracle.Oracle(oracle.features(FRAME), 2).check(scores, oracle.features(FRAME))


MISREAD = {
    "title": ("Sensor export,,,\n,,,\n" + CLEAN, "Row 2 .*'id', 'x0'.* title row.*skip"),
    "two-row header": ("Key,Sensors,,\n" + CLEAN, "Row 1 .* two-row header"),
    "years below groups": (f"id,Sales,Costs,Staff\n,2022,2023,2024\n{BODY}", "years '2022'.* two-row header"),
    "units": (f"{HEADER}\n,kg,m,s\n{BODY}", "'kg', 'm', 's'.* units"),
    "joined files": (CLEAN + CLEAN, "Row 31 .* the header again"),
    "code fence": (f"```csv\n{CLEAN}```\n", "only one column, '```csv'"),
    "total": (CLEAN + line("Total", SUMS), "totals row, labelled 'Total': its 'x0' .* the sum"),
    "total on top, in Polish": (f"{HEADER}\n{line('Razem', SUMS)}{BODY}", "totals row, labelled 'Razem'"),
    "total with no label": (CLEAN + line("", SUMS), "totals row: its 'x0'"),
    "total of one column": (CLEAN + f"TOTAL,,{SUMS['x1']:.2f},\n", "totals row.* 'x1'"),
    "subtotals": (f"{HEADER}\n{SUBTOTALS}", "totals row, labelled 'Subtotal'"),
    "average": (CLEAN + line("Average", SUMS / len(FRAME)), "'Average'.* the mean"),
    "typographic minus": (NEGATIVE.replace("-", "−"), "'x0'.*'−[0-9.]+'.* typographic"),
    "trailing minus": (re.sub(r"-([\d.]+)", r"\1-", NEGATIVE), "'x0'.*'[0-9.]+-'.* follows the digits"),
    "brackets": (re.sub(r"-([\d.]+)", r"(\1)", NEGATIVE), "'x0'.* brackets"),
    "decimal commas": (FRAME.to_csv(index=False, decimal=","), r"'x0'.*'-?\d+,\d+'.*decimal_separator"),
    "thousands points": (with_column(x1=[987, 1.234, 455, 2.051, 801, 1.377] * 5), "'x1'.* 1.234.* thousands"),
    "units in cells": (with_column(x1=FRAME["x1"].map("{} kg".format)), "'x1'.* kg'.* a unit"),
    "missing-value marker": (
        with_column(x1=FRAME["x1"].astype(str).where(FRAME["id"] != 3, "NA")),
        "'x1'.*'NA'.*nullstr",
    ),
}


@pytest.mark.parametrize("case", MISREAD)
def test_a_file_that_would_be_misread_gets_the_cause_in_a_fit_and_in_scoring(job, case):
    text, cause = MISREAD[case]
    job("fit", CLEAN)
    for name in ["fit_transform", "transform"]:
        with pytest.raises(UserError, match=cause):
            job(name, text)
    assert "scores" not in job.db.tables() and job.db.value("SELECT count(*) FROM pca_model_versions") == 1


def test_nan_is_a_missing_value(job):
    assert job("fit", with_column(x1=FRAME["x1"].astype(str).where(FRAME["id"] != 3, "NaN"))).rows_skipped == 1


def test_a_file_with_no_header_loses_no_row(job):
    with pytest.raises(UserError, match="the file has no header"):
        job("fit", FRAME.drop(columns="id").to_csv(index=False, header=False), ", header = true")


@pytest.mark.parametrize(
    "column",
    [{"OrderDate": np.random.default_rng(0).integers(45_000, 45_900, 30)}, {"t": 45_292 + np.arange(30) / 24}],
    ids=["by name", "by steps"],
)
def test_serial_dates_are_no_feature_unless_named(job, column):
    with pytest.raises(UserError, match=r"dates saved as .* serial numbers \(45\d+ is 202\d-"):
        job("fit", with_column(**column))
    assert job("fit", with_column(**column), exclude_columns=list(column)).n_features == 3
    assert job("fit", with_column(**column), feature_columns=["x0", *column]).n_features == 2


HONEST = {
    "a firm called Total": with_column(firm=["Total", *map("firm {}".format, range(29))]),
    "a rating of average": with_column(rating=["average", "good", "poor"] * 10),
    "salaries in order": with_column(salary=np.sort(np.random.default_rng(0).integers(30_000, 50_000, 30))),
    "steps a day": with_column(steps_per_day=np.random.default_rng(0).integers(20_000, 30_000, 30)),
    "indicators": FRAME.assign(x0=[1, 1] + [0] * 28, x1=[1, 0, 1] + [0] * 27).to_csv(index=False),
    "centred, with a row of zeros": pd.concat([FRAME, -FRAME, FRAME[:1] * 0]).assign(id=range(61)).to_csv(index=False),
    "wavelengths as names": f"id,400.5,410.5,420.5\n{BODY}",
    "one huge row": CLEAN + line("30", SUMS * [3, 1.5, 7]),
}


@pytest.mark.parametrize("case", HONEST)
def test_honest_data_is_not_refused(job, case):
    assert job("fit_transform", HONEST[case]).rows_written == HONEST[case].count("\n") - 1


@pytest.mark.parametrize("name", ["statecrime", "longley", "grunfeld", "macrodata", "copper", "elnino", "stackloss"])
def test_nor_are_statsmodels_public_tables(job, name):
    frame = getattr(datasets, name).load_pandas().data
    assert job("fit", frame.to_csv(index=name == "statecrime")).rows_read == len(frame)


def test_options_that_settle_it(duck, tmp_path):
    (path := tmp_path / "in.csv").write_text(
        "Export;;;\n" + FRAME.to_csv(index=False, sep=";", decimal=",") + "Total;1;2;3"
    )
    sql = f"FROM read_csv('{path}', skip = 1, decimal_separator = ',') WHERE id <> 'Total'"
    duck.run("fit_transform", sql=sql, n_components=2)
    scores = duck.frame("SELECT * FROM scores ORDER BY id::INTEGER")
    oracle.Oracle(oracle.features(FRAME), 2).check(scores, oracle.features(FRAME))


@pytest.mark.parametrize("read", ["read_csv('{}', delim = (','))", "'{}'"])
def test_fractions_after_many_whole_numbers_are_never_rounded(duck, tmp_path, read):
    (path := tmp_path / "late.csv").write_text("x,y\n" + "1,2\n3,1\n" * 15_000 + "1.5,2\n")
    duck.execute(f"CREATE VIEW source AS FROM {read.format(path)}")
    for source in [{}, {"sql": f"SELECT x, y FROM {read.format(path)}"}]:
        with duck.refuses("'x' .* would round a later 1.5.*sample_size = -1"):
            duck.run("fit", **source)
    duck.run("fit", sql=f"FROM read_csv('{path}', sample_size = -1)")
    assert duck.run("load_model").components.mean[0, 0] == pytest.approx(60_001.5 / 30_001, rel=1e-12)


def test_a_table_made_from_a_file_is_checked_too(duck, tmp_path):
    (path := tmp_path / "in.csv").write_text(CLEAN + line("Total", SUMS))
    duck.execute(f"CREATE TABLE source AS FROM '{path}'")
    with duck.refuses("totals row"):
        duck.run("fit")


def test_the_order_of_day_and_month_is_never_guessed(duck, tmp_path):
    path, window = tmp_path / "in.csv", {"window_start": "2024-02-01", "window_end": "2024-03-01"}
    days = ["02/01/2024"] * 20 + ["01/02/2024"] * 10
    path.write_text(with_column(day=days))
    with duck.refuses("'01/02/2024'.* which part is the day.*dateformat"):
        duck.run("fit", sql=f"FROM '{path}'", time_column="day", **window)
    told = f"FROM read_csv('{path}', dateformat = '%m/%d/%Y')"
    assert duck.run("fit", sql=told, time_column="day", **window).rows_read == 20
    path.write_text(with_column(day=[*days[:-1], "01/13/2024"]))
    assert duck.run("fit", sql=f"FROM '{path}'", time_column="day", model_name="other", **window).rows_read == 20


@pytest.mark.parametrize("form", ["−{}", "{}-", "₹{}", "{} °C"])
def test_such_text_in_a_table_is_not_dropped_silently(db, form):
    db.put("source", FRAME.assign(balance=[form.format(i + 0.5) for i in range(30)]), key=["id"])
    with db.refuses("'balance' is text, but mostly holds numbers"):
        db.run("fit")
