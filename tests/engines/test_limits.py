"""Each database's limits, as docs/guarantees.md states them: they work, and past them no row is read."""

import numpy as np
import pyarrow as pa
import pytest

from pca_ops import Run
from tests.support import oracle

pytestmark = pytest.mark.slow

SOURCE_COLUMNS = {"duckdb": 2000, "sqlite": 2000, "postgresql": 1600, "mariadb": 1017}
RESULT_COLUMNS = {"duckdb": 2000, "sqlite": 2000, "postgresql": 950, "mariadb": 950}
BESIDE_SCORES = 7  # a key, hotelling_t2, spe, is_outlier, pca_note, pca_model_version and pca_run_id
BESIDE_FEATURES = 4


def reads_nothing():
    return Run(on_progress=lambda *progress: pytest.fail(f"Rows were read: {progress}"))


def vectors(duck, n_rows, length):
    """A source whose rows are arrays, which no limit on columns binds."""
    lists = pa.FixedSizeListArray.from_arrays(np.random.default_rng(0).normal(size=n_rows * length), length)
    with duck.cursor() as cursor:
        cursor.from_arrow(pa.table({"id": range(n_rows), "v": lists})).create("source")


def test_the_widest_table_is_a_source_and_the_widest_reconstruction_is_written(db):
    width, most = SOURCE_COLUMNS[db.kind] - 1, RESULT_COLUMNS[db.kind] - BESIDE_FEATURES
    matrix = np.random.default_rng(0).integers(0, 100, (3, width))
    db.execute(
        f"CREATE TABLE source (id integer, {', '.join(f'x{j} smallint' for j in range(width))})",
        f"INSERT INTO source VALUES {', '.join(str((i, *row)) for i, row in enumerate(matrix.tolist()))}",
    )
    assert db.run("fit", n_components=2).n_features == width
    with db.refuses(f"the limit on .* is {RESULT_COLUMNS[db.kind]:,}"):
        db.run("reconstruct", run=reads_nothing())

    db.run("fit", feature_columns=[f"x{j}" for j in range(most)], n_components=2)  # three rows lie in a plane
    for disposition in ["replace", "merge"]:
        db.run("reconstruct", write_disposition=disposition)
    np.testing.assert_allclose(
        oracle.features(db.frame("SELECT * FROM scores ORDER BY id")), matrix[:, :most], atol=1e-8
    )


def test_the_most_components(db, duck):
    most = RESULT_COLUMNS[db.kind] - BESIDE_SCORES
    vectors(duck, most + 100, most + 1)
    job = {"destination_url": db.url}
    with db.refuses("need .* columns, and the limit.*fewer components"):
        duck.run("fit_transform", **job, n_components=most + 1, run=reads_nothing())

    duck.run("fit_transform", **job, n_components=most)

    last = db.frame(f"SELECT pc_{most} FROM scores").to_numpy()
    eigenvalue = db.value(f"SELECT explained_variance FROM pca_components WHERE component = {most}")
    assert last.var(ddof=1) == pytest.approx(eigenvalue, rel=1e-6)


def test_too_many_features(duck):
    vectors(duck, 3, 10_001)
    with duck.refuses("10,001 features, and the limit is 10,000"):
        duck.run("fit", run=reads_nothing())
