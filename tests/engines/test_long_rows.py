"""Chunks are bounded in bytes, however long the rows are and wherever the long ones lie."""

from functools import partial

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pca_ops import engines
from pca_ops.engines import batches
from pca_ops.engines.schema import Column, Kind, Relation, Selection
from pca_ops.execution import batching, rows
from tests.conftest import DATABASES
from tests.support import oracle

N_ROWS, LENGTH = 6000, 8000  # the second half is long: 24 MB


def size(chunk):
    return sum(array.nbytes for array in chunk.columns.values())


@pytest.mark.parametrize("role", ["keep_columns", "key_columns"])
@pytest.mark.parametrize("route", [*DATABASES, *(pytest.param(r, marks=pytest.mark.slow) for r in ("adbc", "generic"))])
def test_long_text_after_short_rows(route, role, new_db, monkeypatch):
    db = destination = new_db("postgresql" if route in ("adbc", "generic") else route)
    urls = {}
    if route == "adbc":
        from adbc_driver_postgresql import dbapi

        destination = new_db("sqlite")
        urls = {"url": partial(dbapi.connect, db.url), "destination_url": destination.url}
    if route == "generic":
        monkeypatch.setitem(engines.ENGINES, "postgresql", engines.ANY_OTHER)
    db.put("narrow", oracle.table(N_ROWS, 2))
    note = f"CASE WHEN id < {N_ROWS // 2} THEN '' ELSE '{'x' * LENGTH}' END || id"  # long keys differ only at the end
    db.execute(f"CREATE VIEW source AS SELECT *, {note} AS note FROM narrow")
    sizes, add = [], rows.Spool.add
    monkeypatch.setattr(rows.Spool, "add", lambda spool, c: sizes.append(size(c)) or add(spool, c))

    db.run("fit_transform", **urls, **{role: "note"}, feature_columns="x0,x1")

    assert sum(sizes) > N_ROWS // 2 * LENGTH and max(sizes) < 1.25 * batching.TEXT_BYTES
    assert sorted(destination.query("SELECT note FROM scores")) == sorted(db.query("SELECT note FROM source"))


@given(st.lists(st.lists(st.none() | st.sampled_from(["", "a" * 9, "b" * 40, "c" * 500]))), st.integers(1, 20))
def test_resized_batches_hold_every_row_in_order_and_are_small(monkeypatch, parts, chunk_rows):
    monkeypatch.setattr(batches, "TEXT_BYTES", 100)
    selection = Selection(relation=Relation("", []), carried=[Column("t", Kind.TEXT)], chunk_rows=chunk_rows)
    sent = [pa.record_batch({"t": pa.array(part, pa.string())}) for part in parts]
    found = [batch["t"].to_pylist() for batch in batches.resized(sent, selection)]
    assert [text for texts in found for text in texts] == [text for part in parts for text in part]
    for texts in found:
        assert len(texts) == 1 or (1 < len(texts) <= chunk_rows and sum(len(text or "") for text in texts) <= 100)


def test_short_rows_still_fill_a_chunk():
    selection = Selection(relation=Relation("", []), carried=[Column("t", Kind.TEXT)], chunk_rows=25)
    sent = [pa.record_batch({"t": ["short"] * 10})] * 6
    assert [len(batch) for batch in batches.resized(sent, selection)] == [25, 25, 10]
    assert [len(batch) for batch in batches.resized(sent, Selection(relation=Relation("", []), chunk_rows=25))] == [
        25,
        25,
        10,
    ]
