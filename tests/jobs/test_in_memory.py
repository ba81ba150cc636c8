"""Every kind of data that a loaded model takes: read by name where it has names, with no value made up."""

import sqlite3
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import replace
from datetime import date
from decimal import Decimal
from types import MappingProxyType, SimpleNamespace

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pca_ops import UserError
from tests.support import databases, oracle
from tests.support.oracle import Oracle

FRAME = oracle.table()
MATRIX = oracle.features(FRAME)
EXPECTED = Oracle(MATRIX, 2)
REVERSED = FRAME.iloc[:, ::-1]
ROW = REVERSED.to_dict("records")[7]


def fitted(folder, frame, **arguments):
    db = databases.in_file("duckdb", folder.mktemp("model"))
    db.put("source", frame)
    db.run("fit", n_components=2, **arguments)
    return db.run("load_model")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return fitted(tmp_path_factory, FRAME)


@pytest.fixture(scope="module")
def expected(model):
    """The oracle's scores, with the model's signs."""
    scores = EXPECTED.scores(MATRIX)
    return scores * np.sign(model.components.coefficient[0].T @ EXPECTED.pca.components_.T).diagonal()


def structured(frame):
    return np.asarray(frame.to_records(index=False)).view(np.ndarray)


@pytest.mark.parametrize(
    ("make", "kind", "as_pandas"),
    [
        (pl.from_pandas, pl.DataFrame, pl.DataFrame.to_pandas),
        (lambda f: pl.from_pandas(f).lazy(), pl.LazyFrame, lambda f: f.collect().to_pandas()),
        (lambda f: pa.table(f).to_reader(), pa.Table, pa.Table.to_pandas),
        (lambda f: duckdb.connect().from_df(f), pa.Table, pa.Table.to_pandas),
        (pa.RecordBatch.from_pandas, pa.RecordBatch, pa.RecordBatch.to_pandas),
        (lambda f: f.convert_dtypes(), pd.DataFrame, pd.DataFrame),
        (lambda f: f.to_dict("list"), dict, pd.DataFrame),
        (lambda f: f.to_dict("series"), dict, pd.DataFrame),
        (lambda f: f.to_dict("records"), list, pd.DataFrame),
        (lambda f: list(f.itertuples()), list, pd.DataFrame),
        (lambda f: [row for _, row in f.iterrows()], list, pd.DataFrame),
        (lambda f: f.to_records(), np.recarray, pd.DataFrame),
        (structured, np.ndarray, pd.DataFrame),
    ],
)
def test_rows_with_names_are_read_by_name_and_answered_in_kind(model, make, kind, as_pandas):
    found = model.transform(make(REVERSED), statistics=True)
    assert type(found) is kind
    EXPECTED.check(as_pandas(found), MATRIX)
    rebuilt = as_pandas(model.inverse_transform(found))
    np.testing.assert_allclose(rebuilt[model.features], EXPECTED.rebuilt(MATRIX))


def sqlite_row():
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        return db.execute("SELECT " + ", ".join(f"? AS {name}" for name in ROW), list(ROW.values())).fetchone()


@pytest.mark.parametrize(
    ("row", "kind"),
    [
        (ROW, dict),
        ({name.upper(): repr(value) for name, value in ROW.items()}, dict),
        ({name: Decimal(value) for name, value in ROW.items()} | {"note": ["anything"]}, dict),
        (MappingProxyType(ROW), dict),
        (list(REVERSED.itertuples())[7], dict),
        (sqlite_row(), dict),
        (REVERSED.iloc[7], pd.Series),
        (REVERSED.assign(note="text").iloc[7], pd.Series),
        (structured(REVERSED)[7], np.void),
    ],
)
def test_one_row_with_names(model, expected, row, kind):
    found = model.transform(row)
    assert isinstance(found, kind) and len(found) == 2
    np.testing.assert_allclose([found["pc_1"], found["pc_2"]], expected[7])
    full = model.transform(row, statistics=True)
    np.testing.assert_allclose([full["hotelling_t2"], full["spe"]], [EXPECTED.t2(MATRIX)[7], EXPECTED.spe(MATRIX)[7]])
    np.testing.assert_allclose(model.inverse_transform(found)["x3"], EXPECTED.rebuilt(MATRIX)[7, 3])


@pytest.mark.parametrize("make", [np.array, list, tuple, np.float32])
def test_one_row_of_bare_numbers(model, expected, make):
    found = model.transform(make(MATRIX[7]))
    assert found.shape == (2,) and model.inverse_transform(found).shape == (5,)
    np.testing.assert_allclose(found, expected[7], rtol=1e-4 if make is np.float32 else 1e-9)


@given(st.integers(0, 199), st.integers(0, 4), st.floats(-80, 80) | st.sampled_from([None, np.inf, -9999, 1e9]))
def test_a_dict_gets_what_its_row_gets_in_a_table(variants, place, feature, value):
    row = FRAME.iloc[place].to_dict() | {f"x{feature}": value, "site": "b"}
    for model in variants:
        expected = model.transform(pa.Table.from_pylist([row, row]), statistics=True).to_pylist()[0]
        assert model.transform(row, statistics=True) == {
            name: pytest.approx(value) if isinstance(value, float) else value for name, value in expected.items()
        }


@pytest.fixture(scope="module")
def variants(tmp_path_factory):
    frame = FRAME.assign(site=["a", "b"] * 100)
    options = [
        {"whiten": True, "rotation": "varimax"},
        {"on_missing": "mean", "missing_values": "-9999"},
        {"on_missing": "estimate", "transforms": {"x0": "asinh"}},
        {"transforms": {"x0": "winsorize", "x1": "yeo-johnson"}, "missing_values": "-9999"},
        {"group_by": "site"},
        {"categorical_columns": "site"},
    ]
    return [fitted(tmp_path_factory, frame, **each) for each in options]


def test_a_transform_is_undone_for_every_kind(tmp_path_factory):
    frame = FRAME[["id", "x0", "x1"]].assign(x0=np.exp(FRAME["x0"] / 10))
    model, matrix = fitted(tmp_path_factory, frame, transforms={"x0": "log"}), oracle.features(frame)
    for rows in (matrix, matrix[0], frame[["x0", "x1"]], frame.iloc[0, 1:]):
        np.testing.assert_allclose(model.inverse_transform(model.transform(rows)), rows)
    assert model.transform({"x0": -1.0, "x1": 1.0})["pc_1"] is None


def test_scores_carry_the_names_that_the_fit_gave(tmp_path_factory):
    model = fitted(tmp_path_factory, FRAME, component_names="size")
    assert list(model.transform(ROW)) == list(model.transform(FRAME)) == ["size", "pc_2"]
    np.testing.assert_allclose(model.inverse_transform(model.transform(FRAME)), EXPECTED.rebuilt(MATRIX))


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, "", np.inf, 10**400])
def test_a_gap_in_a_dict_gives_no_scores(model, gap):
    found = model.transform(ROW | {"x2": gap}, statistics=True)
    assert found == dict.fromkeys(["pc_1", "pc_2", "hotelling_t2", "spe", "is_outlier"]) | {"pca_note": "missing"}


def test_what_lies_under_a_mask_is_missing(model):
    masked = np.ma.array(MATRIX[:3])
    masked[1, 2] = np.ma.masked
    assert model.transform(masked).mask.tolist() == [[False] * 2, [True] * 2, [False] * 2]
    assert model.transform(masked[1]).mask.all()
    assert np.isnan(model.transform([MATRIX[0], masked[1]])).all(axis=1).tolist() == [False, True]
    assert model.transform(dict(zip(model.features, masked.T, strict=True)))["pc_1"][1] is None
    named = np.ma.array(structured(FRAME[:3]))
    named["x2"][1] = np.ma.masked
    assert np.isnan(model.transform(named)["pc_1"]).tolist() == [False, True, False]


def test_polars_text_categories_and_lists(tmp_path_factory):
    frame = pd.DataFrame({"id": FRAME["id"], "site": ["a", "b"] * 100}).join(FRAME.drop(columns="id"))
    model = fitted(
        tmp_path_factory,
        frame,
        sql="SELECT id, site, [x0, x1, x2, x3, x4] AS v FROM source",
        group_by="site",
        standardize=True,
    )
    matrix = MATRIX[1::2]
    for site in (pl.String, pl.Categorical):
        rows = pl.DataFrame({"v": matrix.tolist(), "site": pl.Series(["b"] * 100, dtype=site)})
        Oracle(matrix, 2).check(model.transform(rows, statistics=True).to_pandas(), matrix)
    scores = model.transform({"site": ["b"] * 100, "v": matrix})
    assert model.transform({"site": "b", "v": matrix[3]})["pc_1"] == pytest.approx(scores["pc_1"][3])
    assert model.transform({"site": "c", "v": matrix[3]}, statistics=True)["pca_note"] == "no_model"
    assert model.transform({"site": "b", "v": None})["pc_1"] is None
    with pytest.raises(UserError, match="list of 5 numbers"):
        model.transform({"site": "b", "v": [1.0, 2.0]})
    with pytest.raises(UserError, match="lists of 5"):
        model.transform(pl.DataFrame({"site": ["b"], "v": [1.0]}))


WITHOUT_X3 = {name: value for name, value in ROW.items() if name != "x3"}
TWICE = pd.concat([FRAME, FRAME[["x1"]] + 1], axis=1)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (defaultdict(float, WITHOUT_X3), "no column 'x3'"),
        (Counter(WITHOUT_X3), "no column 'x3'"),
        ([ROW, WITHOUT_X3], "no column 'x3'"),
        ([list(MATRIX[0]), FRAME.iloc[0]], "rows of one kind"),
        (pd.Series(MATRIX[0]), "no column 'x0'"),
        (TWICE, "2 columns named 'x1'"),
        (TWICE.iloc[0], "'x1' holds two values under one name"),
        (pa.table([[1.0]] * 6, names=["x0", "x1", "x1", "x2", "x3", "x4"]), "2 columns named 'x1'"),
        (FRAME.to_dict("series") | {"x2": FRAME["x2"][::-1]}, "'x2' has another index"),
        (FRAME.to_dict("list") | {"x2": 1.0}, "'x2' must be a list of 200 values"),
        (FRAME.to_dict(), "not a number"),
        (ROW | {"x2": date(2024, 1, 1)}, "'x2' holds datetime.date"),
        (ROW | {"x2": np.timedelta64(1, "D")}, "not a number"),
        (ROW | {"x2": [1.0]}, "not a number"),
        (ROW | {"x2": "1_0"}, "not a number"),
        (ROW | {"x2": 1e200}, "beyond the limit"),
        (FRAME.assign(x2=pd.Timestamp(2024, 1, 1)), "'x2' has the type timestamp"),
        (FRAME.assign(x2=[1.0, "a"] * 100), "'x2' can't be read"),
        (MATRIX + 1j, "real numbers"),
        (MATRIX.astype("datetime64[D]"), "real numbers"),
        (MATRIX[0, :4], "each of 5 features"),
        (MATRIX[None], "each of 5 features"),
        ([[1, 2, 3, 4, 5], [1, 2]], "differ in length"),
        (pl.Series(MATRIX[0]), "one column"),
        (SimpleNamespace(columns=list(REVERSED)), "can't be read"),
        (set(MATRIX[0]), "not a set"),
    ],
)
def test_nothing_is_guessed(model, data, message):
    with pytest.raises(UserError, match=message):
        model.transform(data)


def test_one_column_never_stands_for_two(lite):
    lite.put("source", FRAME[["id", "x0", "x1"]])
    lite.run("fit")
    model = lite.run("load_model")
    model = replace(model, layout=replace(model.layout, numbers={"t": None, "T": None}))
    with pytest.raises(UserError, match="needs both 't' and 'T'"):
        model.transform({"t": 1.0})
