"""A user's SQL: what counts as a parameter, and what is shown of their values."""

import subprocess
import sys
import traceback
from functools import partial

import pytest

from pca_ops import UserError
from pca_ops.engines import query
from tests.support import oracle


def bound(sql, dialect="duckdb"):
    return query.bind(query.split(sql, dialect, False), {"temp": 1, "order": 2, "ids": [3, 4]}, str)


@pytest.mark.parametrize(
    ("dialect", "sql"),
    [
        ("snowflake", 'SELECT payload[0]:temp, parse_json(x):temp::float, "Doc":temp, doc:temp'),
        ("spark", "SELECT `doc`:temp, r'\\', \":temp\", /*+ REPARTITION(4) */ x"),
        ("duckdb", "SELECT {'a':temp, 'b' :temp}, v[1:temp], x::temp, $$:temp$$, $a$;$a$, e'\\':temp', total:temp"),
        ("mysql", "SELECT /*+ NO_ICP(t) */ /*!50700 DISTINCT */ 'it\\'s :temp', `:temp`, @a:=temp"),
        ("postgresql", "SELECT '\\', ':temp', U&':temp', \":temp\""),
        ("sqlite", "SELECT [a :temp]"),
        ("no such database", "SELECT ':temp', doc[0]:temp"),
    ],
)
def test_what_only_looks_like_a_parameter_is_left_alone(dialect, sql):
    assert bound(sql, dialect) == sql


def test_parameters_and_comments():
    sql = "SELECT :temp::int, a=:order by /* a /* nested :no */ one */ x IN :ids, [:ids]--:no\n; -- it's over"
    assert bound(sql).split() == ["SELECT", "1::int,", "a=2", "by", "x", "IN", "(3,", "4),", "[3,", "4]"]
    with pytest.raises(UserError, match="never closed") as raised:
        bound("SELECT 'hunter" + "2")
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_a_stored_querys_digest_is_the_one_that_registry_format_1_holds(duck):
    """The expected values were printed by the first release."""
    duck.put("source", oracle.table(20, 2).assign(tag="it's"))
    sql = "SELECT  *-- all\nFROM/* of */source WHERE tag IN (:tags, E'x', N'y') AND id>:low AND id NOT IN :odd ;\n"
    duck.run("fit", sql=sql, parameters={"tags": ["it's"], "low": -1, "odd": [1, 3]})
    assert duck.query("SELECT source, source_digest FROM pca_runs") == [
        (
            "SELECT * FROM source WHERE tag IN (:tags, '…', N'…') AND id>:low AND id NOT IN :odd",
            "644e4e752f2b426f168c9c76d7df8930",
        )
    ]


@pytest.mark.parametrize("value", ["hunter2", "hunter2's\nsecret \\ " + "x" * 300, ["1", "hunter2"]])
def test_a_value_of_the_wrong_type_is_masked(db, value):
    db.put("source", oracle.table(20, 2))
    test = {"sqlite": "json_extract('{}', :v) IS NULL", "mariadb": "extractvalue('<a/>', CONCAT('/a!', :v)) = ''"}
    sql = f"SELECT * FROM source WHERE {test.get(db.kind, 'id IN :v' if isinstance(value, list) else 'id > :v')}"
    with pytest.raises(UserError, match="<:v>") as raised:
        db.run("fit", sql=sql, parameters={"v": value[-1] if db.kind in test and isinstance(value, list) else value})
    shown = "".join(traceback.format_exception_only(raised.value))
    assert not [piece for piece in ("hunter", "secret", "xxx") if piece in shown]


def test_masking_leaves_the_rest_of_a_message():
    mask = partial(query.without_values, parameters={"a": "a", "n": 1, "doc": '{"k": hunter}'}, literal=repr)
    assert mask('a column "absent" at line 1') == 'a column "absent" at line 1'
    assert mask('Can\'t read "a", nor the token "hunter"') == 'Can\'t read "<:a>", nor the token "<:doc>"'


@pytest.mark.slow
def test_a_job_on_a_table_never_loads_the_tokenizer(duck):
    duck.put("source", oracle.table(20, 2))
    job = f"pca_ops.fit(url={duck.url!r}, source_table='source', model_name='m')"
    subprocess.run(
        [sys.executable, "-c", f"import sys, pca_ops; {job}; assert 'sqlglot' not in sys.modules"], check=True
    )


@pytest.mark.parametrize(
    ("role", "before", "after", "values"),
    [
        ("group_by", "integer", "decimal(5,2)", [1, 2, 30]),
        ("categorical_columns", "decimal(5,2)", "integer", [1, 2, 30]),
        ("categorical_columns", "float4", "decimal(5,2)", [0.1, 2, 0.25]),
        ("group_by", "decimal(5,2)", "float4", [0.1, 2, 0.25]),
    ],
)
def test_exported_sql_matches_a_label_whose_column_changed_type(db, role, before, after, values):
    db.put("rows", oracle.table(60, 2).assign(g=values * 20))

    def retyped(sql_type):
        columns = f"id integer, x0 double precision, x1 double precision, g {sql_type}"
        db.execute("DROP TABLE IF EXISTS source", f"CREATE TABLE source ({columns})")
        db.execute('INSERT INTO source SELECT * FROM "rows"')

    retyped(before)
    db.run("fit_transform", n_components=1, **{role: "g"})
    retyped(after)
    exported = db.frame(f"SELECT * FROM ({db.run('export_sql', source_table='source')}) s ORDER BY id")
    assert exported["pca_note"].isna().all()
    assert list(exported["pc_1"]) == pytest.approx(list(db.frame("SELECT * FROM scores ORDER BY id")["pc_1"]))
