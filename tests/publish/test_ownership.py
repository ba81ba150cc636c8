"""What a write leaves alone, and what it won't take on trust: triggers, references, columns and views."""

from contextlib import nullcontext

import pytest

from tests.support import oracle


@pytest.fixture
def db(db):
    db.put("source", oracle.table(20, 3))
    return db


def suppress(db, event):
    """The change is dropped for every second row, and no error is raised."""
    row = "OLD" if event == "DELETE" else "NEW"
    head = f"CREATE TRIGGER quiet BEFORE {event} ON scores FOR EACH ROW"
    if db.kind == "postgresql":
        db.execute(
            "CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'",
            f"{head} WHEN ({row}.id % 2 = 0) EXECUTE FUNCTION nothing()",
        )
    elif db.kind == "sqlite":
        db.execute(f"{head} WHEN {row}.id % 2 = 0 BEGIN SELECT RAISE(IGNORE); END")
    else:  # a trigger there can only put the old values back
        db.execute(f"{head} SET NEW.pca_run_id = IF(NEW.id % 2, NEW.pca_run_id, OLD.pca_run_id)")


CHANGES = [("DELETE", "replace"), ("INSERT", "replace"), ("INSERT", "merge"), ("UPDATE", "merge")]


@pytest.mark.parametrize(
    ("db", "event", "disposition"),
    [(kind, *change) for kind in ("sqlite", "postgresql") for change in CHANGES] + [("mariadb", "UPDATE", "merge")],
    indirect=["db"],
)
@pytest.mark.slow
def test_a_trigger_that_suppresses_changes(db, event, disposition):
    db.run("fit_transform")
    db.execute("DELETE FROM scores WHERE id >= 10")
    suppress(db, event)
    with db.refuses(f"of 20 rows written it would hold {20 if event == 'DELETE' else '1[05]'}.*trigger"):
        db.run("transform", write_disposition=disposition)


@pytest.mark.parametrize(("event", "disposition"), [("DELETE", "replace"), ("UPDATE", "merge")])
def test_a_rule_that_suppresses_changes(pg, event, disposition):
    pg.put("source", oracle.table(20, 3))
    pg.run("fit_transform")
    pg.execute(f"CREATE RULE quiet AS ON {event} TO scores DO INSTEAD NOTHING")
    with pg.refuses("beside 20 that they should have replaced"):
        pg.run("fit_transform", write_disposition=disposition)


@pytest.mark.parametrize("by", ["id", "shop"])
def test_a_reference_to_one_partition(pg, by):
    pg.put("source", oracle.table(20, 3).assign(shop=1))
    pg.run("fit_transform", keep_columns="shop")
    pg.execute(
        f"ALTER TABLE scores RENAME TO flat; CREATE TABLE scores (LIKE flat) PARTITION BY RANGE ({by})",
        "CREATE TABLE middle PARTITION OF scores FOR VALUES FROM (0) TO (5) PARTITION BY RANGE (id)",
        "CREATE TABLE leaf PARTITION OF middle DEFAULT; CREATE TABLE rest PARTITION OF scores DEFAULT",
        "INSERT INTO scores SELECT * FROM flat; ALTER TABLE leaf ADD UNIQUE (id)",
        "CREATE TABLE reviews (id bigint REFERENCES leaf (id) ON DELETE CASCADE); INSERT INTO reviews VALUES (1)",
        "UPDATE source SET shop = 9",
    )
    with pg.refuses("'reviews' depends on its rows"):
        pg.run("transform", keep_columns="shop")
    with pg.refuses("'reviews' refers to one of its partitions") if by == "shop" else nullcontext():
        pg.run("transform", keep_columns="shop", write_disposition="merge")
    assert pg.query("SELECT id FROM reviews") == [(1,)]


def test_a_reference_to_the_table_behind_a_view(pg):
    pg.put("source", oracle.table(20, 3))
    pg.run("fit_transform")
    pg.execute(
        "ALTER TABLE scores RENAME TO behind; CREATE VIEW scores AS SELECT * FROM behind",
        "ALTER TABLE behind ADD UNIQUE (id); CREATE TABLE reviews (id bigint REFERENCES behind (id) ON DELETE CASCADE)",
    )
    with pg.refuses("'reviews' depends on its rows"):
        pg.run("transform")


def test_a_merge_empties_what_an_earlier_version_computed_and_nothing_else(db):
    db.execute("ALTER TABLE source ADD COLUMN shop varchar(9) DEFAULT 'north'")
    db.run("fit", n_components=2)
    db.run("reconstruct", keep_columns="shop")
    db.execute("ALTER TABLE scores ADD COLUMN pc_9 integer DEFAULT 1")
    db.run("fit", feature_columns="x0,x1", n_components=1)
    db.run("reconstruct", write_disposition="merge")
    assert db.query("SELECT count(x1), count(x2), count(shop), count(pc_9) FROM scores") == [(20, 0, 20, 20)]

    for kept in ("x2", None):  # once it is a kept column, it stays like any other
        db.run("reconstruct", write_disposition="merge", keep_columns=kept)
        assert db.value("SELECT count(x2) FROM scores") == 20


def test_a_column_that_changed_its_spelling(db):
    db.run("fit_transform")
    with db.refuses("has the column 'id', which this job spells 'ID'"):
        db.run("transform", sql='SELECT id AS "ID", x0, x1, x2 FROM source', write_disposition="replace")


def test_a_view_is_replaced_only_by_the_model_that_exported_it(db):
    def export(**arguments):
        return db.run("export_sql", source_table="source", view="live", **arguments)

    for name in ("m", "m", "other"):
        db.run("fit", model_name=name, n_components=1)
    select = export(model_version=1)
    with db.refuses("not a view that export-sql made for model 'other'"):
        export(model_name="other")
    export(keep_columns="x0")
    assert db.query("SELECT count(x0), min(pca_model_version) FROM live") == [(20, 2)]

    for theirs in ["SELECT id, 1 AS pca_model_version FROM source", select]:
        db.execute("DROP VIEW live", f"CREATE VIEW live AS {theirs}")
        with db.refuses("not a view that export-sql made for model 'm'"):
            export()
