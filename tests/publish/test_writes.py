"""Replace, window replace and merge, and what they leave alone."""

import pandas as pd
import pytest

from pca_ops import Run
from tests.support import oracle


def day(number):
    return {"time_column": "seen", "window_start": f"2024-01-0{number}", "window_end": f"2024-01-0{number + 1}"}


@pytest.fixture
def db(db):
    """With ten rows on each of three days."""
    db.put("source", oracle.table(30, 3).assign(seen=pd.date_range("2024-01-01", periods=30, freq="144min")))
    return db


def writers(db):
    return dict(db.query("SELECT id, pca_run_id FROM scores"))


def test_a_replace_drops_the_rows_that_left_the_source(db):
    db.run("fit_transform")
    db.execute("DELETE FROM source WHERE id >= 5")
    result = db.run("transform", min_row_ratio=0)
    assert writers(db) == dict.fromkeys(range(5), result.run_id)


def test_a_window_replaces_only_its_own_rows(db):
    first = db.run("fit_transform", time_column="seen")
    db.execute("DELETE FROM source WHERE id IN (0, 10)")
    second = db.run("fit_transform", **day(2))
    expected = dict.fromkeys([*range(10), *range(20, 30)], first.run_id) | dict.fromkeys(range(11, 20), second.run_id)
    assert writers(db) == expected


def test_windows_may_repeat_a_key_but_a_merge_will_not_overwrite_them_all(db):
    db.execute("UPDATE source SET id = id % 10")
    db.run("fit_transform", **day(1))
    db.run("transform", **day(2))
    assert db.query("SELECT count(*), count(DISTINCT id) FROM scores") == [(20, 10)]
    with db.refuses("in different windows, and a merge would overwrite"):
        db.run("transform", **day(3), write_disposition="merge")


def test_a_merge_updates_adds_and_never_deletes(db):
    first = db.run("fit_transform", sql="SELECT * FROM source WHERE id < 20")
    db.execute("ALTER TABLE scores ADD COLUMN remark varchar(10)", "UPDATE scores SET remark = 'seen'")
    db.execute("UPDATE source SET x0 = NULL WHERE id = 15")

    second = db.run("transform", sql="SELECT * FROM source WHERE id >= 10", write_disposition="merge")

    assert writers(db) == dict.fromkeys(range(10), first.run_id) | dict.fromkeys(range(10, 30), second.run_id)
    assert db.query("SELECT pc_1, pca_note, remark FROM scores WHERE id = 15") == [(None, "missing", "seen")]


def test_nothing_in_place_of_nothing_succeeds(db):
    db.run("fit")
    assert db.run("transform", **day(8)).rows_written == 0
    db.run("transform", **day(1))
    assert db.run("transform", **day(8)).rows_written == 0
    assert db.run("transform", **day(8), write_disposition="merge").rows_written == 0
    assert sorted(writers(db)) == list(range(10))


def test_views_indexes_and_grants_survive(db):
    db.run("fit_transform", time_column="seen", n_components=1)
    db.execute("CREATE VIEW board AS SELECT id, pca_run_id FROM scores", "CREATE UNIQUE INDEX mine ON scores (id)")
    granted = {
        "postgresql": "SELECT has_table_privilege(current_database(), 'scores', 'SELECT')",
        "mariadb": "SELECT count(*) FROM mysql.tables_priv WHERE db = database()",
    }.get(db.kind)
    if granted:
        reader = db.parts.database
        db.execute(f"CREATE USER {reader}", f"GRANT SELECT ON scores TO {reader}")

    for more in [{"n_components": 2}, {"write_disposition": "merge"}, day(2)]:
        result = db.run("fit_transform", **{"time_column": "seen"} | more)
        assert db.value("SELECT pca_run_id FROM board WHERE id = 15") == result.run_id

    with pytest.raises(Exception, match=r"(?i)unique|duplicate"):
        db.execute("INSERT INTO scores (id) VALUES (1)")
    assert not granted or db.value(granted)


def test_a_retry_after_a_commit_adds_nothing(db):
    first = db.run("fit_transform", run=Run(retry_key="task"))
    before = db.snapshot()
    assert db.run("fit_transform", run=Run(retry_key="task", is_retry=True)) == first
    assert db.snapshot() == before
    assert db.run("fit_transform", run=Run(retry_key="task")).model_version == 2  # cleared, not retried
    assert db.run("fit_transform", run=Run(retry_key="task", is_retry=True)).model_version == 2
    assert db.run("fit_transform", run=Run(retry_key="never committed", is_retry=True)).model_version == 3


def test_a_retry_that_its_earlier_try_overtakes_adds_nothing(db):
    earlier = []

    def overtake(*_):
        if not earlier:
            earlier.append(db.run("fit", run=Run(retry_key="task")))

    if db.kind in ("duckdb", "sqlite"):  # a job holds the file while it reads, so no other can commit meanwhile
        overtake()
    assert db.run("fit", run=Run(retry_key="task", is_retry=True, on_progress=overtake)) == earlier[0]
    assert db.value("SELECT count(*) FROM pca_model_versions") == 1


def test_a_backfill_never_moves_the_current_version_backwards(db):
    promoted = [db.run("fit_transform", **day(number)).promoted for number in (2, 1, 3, 2)]
    assert promoted == [True, False, True, False]
    assert db.value("SELECT current_version FROM pca_models") == 3
    versions = "SELECT pca_model_version, min(id), count(*) FROM scores GROUP BY 1 ORDER BY 2"
    assert db.query(versions) == [(2, 0, 10), (4, 10, 10), (3, 20, 10)]
