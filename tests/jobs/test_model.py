"""A loaded model on data in memory."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pca_ops import UserError
from tests.support import databases, oracle
from tests.support.oracle import Oracle

FRAME = oracle.table()
MATRIX = oracle.features(FRAME)
EXPECTED = Oracle(MATRIX, 2)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    db = databases.in_file("sqlite", tmp_path_factory.mktemp("model"))
    db.put("source", FRAME)
    db.run("fit", n_components=2)
    return db.run("load_model")


def test_a_matrix_gives_a_matrix(model):
    many = np.tile(MATRIX, (600, 1))
    oracle.assert_same_up_to_sign(model.transform(many), EXPECTED.scores(many))
    np.testing.assert_allclose(model.transform(MATRIX, statistics=True)[:, 3], EXPECTED.spe(MATRIX))
    np.testing.assert_allclose(model.inverse_transform(model.transform(MATRIX)), EXPECTED.rebuilt(MATRIX))


def test_a_dataframe_keeps_its_index_and_may_order_its_columns_freely(model):
    frame = FRAME.iloc[::-1, ::-1].rename(columns=str.upper)
    found = model.transform(frame, statistics=True)
    assert found.index.equals(frame.index)
    EXPECTED.check(found, MATRIX[::-1])
    rebuilt = model.inverse_transform(found)
    assert isinstance(rebuilt, pd.DataFrame) and list(rebuilt) == model.features


def test_an_arrow_table_gives_an_arrow_table(model):
    table = pa.concat_tables([pa.table(FRAME[:50]), pa.table(FRAME[50:])])
    found = model.transform(table)
    assert found.column_names == ["pc_1", "pc_2"]
    oracle.assert_same_up_to_sign(found.to_pandas().to_numpy(), EXPECTED.scores(MATRIX))


def test_a_row_with_a_missing_value_gets_no_scores_and_the_input_is_untouched(model):
    matrix = MATRIX[:3].copy()
    matrix[0, 1], matrix[1, 2] = np.nan, np.inf
    assert np.isnan(model.transform(matrix)).all(axis=1).tolist() == [True, True, False]
    assert matrix[1, 2] == np.inf


def test_no_rows(model):
    assert model.transform(MATRIX[:0]).shape == model.transform(FRAME[:0]).shape == (0, 2)
    assert model.transform([], statistics=True) == []


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (MATRIX[:, :4], "a column for each of 5 features"),
        (FRAME.drop(columns="x3"), "no column 'x3'"),
        ("text", "Pass a"),
    ],
)
def test_data_of_the_wrong_shape(model, data, message):
    with pytest.raises(UserError, match=message):
        model.transform(data)
