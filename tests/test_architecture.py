"""Imports point downwards only, and what differs between databases stays in their engines."""

import ast
import re
import sys
from pathlib import Path

import pytest

from pca_ops import engines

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
    assert found and ours <= {*order[order.index(room) :]}
    assert not others & {"airflow", "pca_airflow", "pandas", "polars"}
    assert room == "model" or "sklearn" not in others
    assert room == "engines" or others & DRIVERS <= ({"pyspark"} if room == "execution" else set())
    assert room not in ("fitting", "lifecycle", "model", "steps", "core") or "engines" not in ours
    assert room != "core" or "pyarrow" not in others
    assert room != "execution" or "sqlalchemy" not in others
    assert room != "spec" or others <= {"pca_ops", *sys.stdlib_module_names}


def room_of(path):
    return path.relative_to(ROOT / "pca_ops").parts[0].removesuffix(".py")


def test_every_module_is_in_a_room():
    assert {room_of(path) for path in MODULES} == set(ROOMS.split())


def test_the_manual_lists_the_rooms_in_their_order():
    listed = re.findall(r"^\| `pca_ops/(\w+)/`", (ROOT / "docs" / "architecture.md").read_text(), re.MULTILINE)
    assert listed == ROOMS.split()[1:]


FOLDERS = {folder for folder, _, _ in [*engines.ENGINES.values(), engines.ANY_OTHER, engines.ADBC]}


@pytest.mark.parametrize("room", ["jobs", "publish", "registry"])
def test_no_engine_is_named_in(room):
    names = re.compile("|".join([*FOLDERS - {"generic"}, "mysql", "engines.generic"]), re.IGNORECASE)
    assert not [
        (path.name, name) for path in MODULES if room_of(path) == room for name in names.findall(path.read_text())
    ]


def test_every_folder_of_engines_is_registered():
    assert {path.parent.name for path in (ROOT / "pca_ops" / "engines").glob("*/*.py")} == FOLDERS


@pytest.mark.parametrize("folder", sorted(FOLDERS))
def test_a_dialect_has_no_connection_and_an_engine_no_method_that_only_refuses(folder):
    home = ROOT / "pca_ops" / "engines" / folder
    imported = {part for file in ("__init__.py", "dialect.py") for name in imports(home / file) for part in name}
    packages = {name[0] for name in imports(home / "dialect.py")}
    assert not packages & DRIVERS and not imported & {"connection", "database", "driver", "factory", "roles"}
    nodes = (node for path in home.glob("*.py") for node in ast.walk(ast.parse(path.read_text())))
    functions = (node for node in nodes if isinstance(node, ast.FunctionDef))
    bodies = [(f.name, f.body[1:] if ast.get_docstring(f) else f.body) for f in functions]
    assert not [name for name, body in bodies if body and isinstance(body[0], ast.Raise)]
