"""The registry's format: recorded, migrated in order, and never at the cost of a user's table."""

import pandas as pd
import pytest

import pca_ops
from pca_ops.engines.schema import Column, Kind
from pca_ops.registry import migrations
from pca_ops.registry.migrations import MIGRATIONS, Migration
from tests.support import oracle

pytestmark = pytest.mark.slow

OWNER, TAG = Column("owner", Kind.TEXT, 50), Column("tag", Kind.TEXT, 50)
LATER = [
    Migration({"pca_model_versions": [OWNER], "pca_tags": [OWNER]}),
    Migration({"pca_tags": [TAG]}, indexes=[("pca_tags", ["owner", "tag"])]),  # needs the one before it
]


@pytest.fixture
def upgrade():
    """Call it to install a release with two more formats."""
    released = len(MIGRATIONS)
    yield lambda: migrations.MIGRATIONS.extend(LATER)
    del MIGRATIONS[released:]


def formats(db):
    return [version for (version,) in db.query("SELECT version FROM _pca_schema_version")]


def test_a_newer_format_is_refused(db):
    db.put("source", oracle.table(20))
    db.run("fit")
    assert formats(db) == [len(MIGRATIONS)]
    db.execute("UPDATE _pca_schema_version SET version = 99")
    for job in ["fit", "transform", "load_model"]:
        with db.refuses("has format 99.*Upgrade pca-ops"):
            db.run(job)


def test_migrations_apply_in_order_and_old_models_still_open(db, upgrade):
    db.put("source", frame := oracle.table(20))
    db.run("fit_transform")
    expected, before = db.run("load_model").transform(frame), db.snapshot()
    upgrade()

    pd.testing.assert_frame_equal(db.run("load_model").transform(frame), expected)
    assert db.snapshot() == before  # a reader may have no right to migrate

    assert db.run("transform").model_version == 1
    assert formats(db) == [len(MIGRATIONS)]
    assert list(db.frame("SELECT * FROM pca_tags"))[:2] == ["owner", "tag"]
    assert db.run("fit").model_version == 2
    pd.testing.assert_frame_equal(db.run("load_model", model_version=1).transform(frame), expected)


def test_a_migration_cut_short_is_finished_by_the_next_job(db, upgrade):
    db.put("source", oracle.table(20))
    db.run("fit")
    upgrade()
    db.execute("ALTER TABLE pca_model_versions ADD COLUMN owner varchar(50)")
    db.execute("CREATE TABLE pca_tags (owner varchar(50))")
    assert db.run("fit").model_version == 2
    assert formats(db) == [len(MIGRATIONS)]


@pytest.mark.parametrize("name", ["pca_loadings", "pca_current_loadings", "_pca_schema_version"])
def test_a_users_table_with_a_registry_name_is_left_alone(db, name):
    db.put("source", oracle.table(20))
    db.put(name, pd.DataFrame({"model_name": ["m"], "model_version": [1], "weight": [0.5]}))
    with db.refuses(f"{name} has a name that the registry needs.*registry_schema"):
        db.run("fit_transform")
    assert db.tables() == {"source", name}


def test_looking_creates_nothing(db):
    assert pca_ops.list_models(url=db.url) == []
    with db.refuses("no model 'm'"):
        db.run("promote", model_version=1)
    assert db.tables() == set()


def test_a_version_with_rows_missing_is_never_scored_with(db):
    db.put("source", oracle.table(20))
    db.run("fit")
    db.execute("DELETE FROM pca_loadings WHERE feature = 'x1'")
    with db.refuses("incomplete in the registry", pca_ops.PCAError):
        db.run("transform")
