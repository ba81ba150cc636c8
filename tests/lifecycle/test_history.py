"""Any sequence of fits and promotions, against the rule as the manual words it."""

import io
from contextlib import contextmanager
from datetime import UTC, datetime

from hypothesis import given, settings
from hypothesis import strategies as st

import pca_ops
from pca_ops import engines
from pca_ops.lifecycle.history import History, Standing, Version
from pca_ops.registry import Registry, promotions
from tests.support import format_1


def end(month):
    return month and datetime(2024, month, 1, tzinfo=UTC)


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.none() | st.integers(1, 5), st.sampled_from(list(Standing))), min_size=1, max_size=6),
    st.integers(1, 6),
    st.data(),
)
def test_the_version_of_a_time(stored, month, data):
    current, pinned = data.draw(st.integers(1, len(stored))), data.draw(st.booleans())
    months = {n: fitted for n, (fitted, _) in enumerate(stored, 1)}
    standings = {n: Standing.ACCEPTED if s is Standing.PINNED else s for n, (_, s) in enumerate(stored, 1)}
    standings[current] = Standing.PINNED if pinned else Standing.ACCEPTED
    history = History({n: Version(n, end(months[n]), standings[n]) for n in months}, (), current)

    expected = current
    if not pinned and (months[current] or 0) > month:
        # Walk back from the job's month, and only then forward from it.
        for candidate in [*range(month, 0, -1), None, *range(month + 1, 6)]:
            if found := [n for n in months if months[n] == candidate and standings[n] is Standing.ACCEPTED]:
                expected = found[-1]
                break
    assert history.version_at(end(month)) == expected


@contextmanager
def connected(db, *, writable):
    with engines.connect(engines.parse_urls({"url": db.url})["url"], pca_ops.Run(), writable=writable) as opened:
        yield Registry(opened, None)


def adopt(db):
    with connected(db, writable=True) as registry, registry.db.transaction():
        promotions.adopt(registry)


def forget(db):
    """Leave only what registry format 1 knew."""
    db.execute("UPDATE pca_model_versions SET standing = NULL", "DELETE FROM pca_promotions")


def test_promotions_that_were_not_recorded_are_derived_from_the_runs(any_year):
    year, db = any_year, any_year.db
    year.run("fit", 1), year.run("fit_transform", 5), year.run("fit", 3), year.run("fit", 7)
    db.run("promote", model_version=2), db.run("promote", model_version=2)
    year.run("fit", 9, promote=False), year.run("fit", 11)
    listed = "SELECT promotion, previous_version, model_version, run_id FROM pca_promotions ORDER BY 1"
    recorded = db.query(listed)
    forget(db)
    assert [year.run("transform", month).model_version for month in (2, 4, 10, 12)] == [1, 3, 2, 6]
    adopt(db), adopt(db)
    assert db.query(listed) == recorded and year.promotions() == [(None, 1), (1, 2), (2, 4), (4, 2), (2, 6)]
    assert year.standings() == ["accepted", "accepted", "accepted", "rolled_back", "candidate", "accepted"]


def test_without_runs_the_versions_up_to_the_current_one_count_as_promoted(year):
    year.run("fit", 1), year.run("fit", 5), year.run("fit", 3), year.run("fit", 7), year.run("fit", 9, promote=False)
    forget(year.db), year.db.execute("DELETE FROM pca_runs")
    adopt(year.db)
    assert year.promotions() == [(None, 1), (1, 2), (2, 4)]
    assert year.standings() == ["accepted"] * 4 + ["candidate"]


def test_what_the_first_release_stored_has_one_history_before_and_after_migration(db):
    format_1.restore(db)

    def histories():
        with connected(db, writable=False) as registry:
            return [promotions.history(registry, name) for name in ("grouped", "rolling")]

    grouped, rolling = unmigrated = histories()
    assert "pca_promotions" not in db.tables()
    assert (grouped.promoted, grouped.versions[3].standing) == ((1, 2, 3, 2), Standing.ROLLED_BACK)
    assert rolling.promoted == (1, 2)
    exported = db.run("export_model", model_name="coded")

    first_day = {"time_column": "seen", "window_start": "2024-01-01", "window_end": "2024-01-02"}
    assert db.run("transform", model_name="rolling", **first_day).model_version == 1
    assert histories() == unmigrated and db.value("SELECT count(*) FROM pca_promotions") == 4 + 2 + 2
    assert db.run("import_model", input=io.StringIO(exported)).promoted


def test_the_gates_know_a_source_that_the_first_release_read(lite):
    format_1.restore(lite).run("promote", model_name="coded", model_version=2)
    lite.execute("DELETE FROM source WHERE id > 9")
    with lite.refuses("min_row_ratio"):
        lite.run("transform", model_name="coded", destination_table="coded_scores")
    with lite.refuses("min_row_ratio"):
        lite.run("fit", model_name="coded", categorical_columns="tier")
