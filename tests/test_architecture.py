"""Imports point downwards only."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# From the top. A module may import from its own room and from those after it.
ROOMS = "__main__ cli jobs report export publish registry fitting lifecycle model steps core engines execution spec"
DRIVERS = {"duckdb", "sqlite3", "psycopg", "pymysql", "pyspark", "adbc_driver_manager", "adbc_driver_postgresql"}
MODULES = [path for path in sorted((ROOT / "pca_ops").rglob("*.py")) if path != ROOT / "pca_ops" / "__init__.py"]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("room", ROOMS.split())
def test_a_room_knows_only_what_it_should(room):
    order = ROOMS.split()
    found = [name for path in MODULES if room_of(path) == room for name in imports(path)]
    ours, others = {name[1] for name in found if name[0] == "pca_ops" and name[1:]}, {name[0] for name in found}
    assert found and ours <= {*order[order.index(room) :], *(["engines"] if room == "execution" else [])}
    assert not others & {"airflow", "pca_airflow", "pandas", "polars"}
    assert room == "model" or "sklearn" not in others
    assert room in ("engines", "execution") or not others & DRIVERS
    assert room != "engines" or not ours & {"model", "steps", "core"}
    assert room != "core" or "pyarrow" not in others
    assert order.index(room) < order.index("spec") or "numpy" not in others


def room_of(path):
    return path.relative_to(ROOT / "pca_ops").parts[0].removesuffix(".py")


def test_every_module_is_in_a_room():
    assert {room_of(path) for path in MODULES} == set(ROOMS.split())
