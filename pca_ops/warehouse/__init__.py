"""One small adapter for each database. Only this package branches on the kind of database."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from pca_ops.errors import ArgumentError, UserError
from pca_ops.run import Run
from pca_ops.warehouse.base import Warehouse

# URL scheme: the adapter's module and class, and the extra that installs its driver.
ADAPTERS = {
    "duckdb": ("duckdb", "DuckDB", None),
    "sqlite": ("sqlite", "SQLite", None),
    "postgresql": ("postgres", "PostgreSQL", "postgres"),
    "mysql": ("mariadb", "MariaDB", "mysql"),
}
ANY_OTHER = ("generic", "Generic", None)
ADBC = ("adbc", "ADBC", None)
_OTHER_SPELLINGS = {"postgres": "postgresql", "mariadb": "mysql"}
_FILES = ("duckdb", "sqlite")

Address = sa.URL | Callable[[], Any]  # a function opens an ADBC connection


def parse_url(typed: Any, argument: str) -> Any:
    """An address in one spelling, so that two which name the same database are equal."""
    if callable(typed):
        return typed
    try:
        url = sa.make_url(typed)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    # Never quote it: with a stray @ or /, part of the password passes for the host or the database.
    if url is None or "@" in (url.host or ""):
        raise ArgumentError(
            f"{argument} is not a database URL. Write it like duckdb:///wh.duckdb, sqlite:////abs/wh.db or "
            "postgresql://user:password@host/db, with any @ : / in the password percent-encoded."
        )
    backend, plus, driver = url.drivername.lower().partition("+")
    backend = _OTHER_SPELLINGS.get(backend, backend)
    if backend in _FILES and url.host:
        raise ArgumentError(f"{argument} needs three slashes before a file's path: {backend}:///{url.host}.")
    if backend in _FILES and url.database and url.database != ":memory:":
        url = url.set(database=str(Path(url.database).expanduser().resolve()))
    return url.set(drivername=backend + plus + driver)


def check_roles(source: Address, destination: Address, registry: Address) -> None:
    """Refuse a database in a role that it can't play, before anything is opened."""
    if callable(destination) or callable(registry):
        raise UserError(
            "An ADBC connection can only be a source: its driver promises no transactions or locks. Set "
            "destination_url (destination_conn_id in a DAG) to the database for the scores and the registry."
        )
    if destination != registry:
        raise UserError(
            "registry_url is only for a destination without transactions. Elsewhere, scores commit together "
            "with their registry: leave it out, and set the destination to the model's database."
        )


@contextmanager
def connect(url: Address, run: Run, *, writable: bool) -> Iterator[Warehouse]:
    backend = "adbc" if callable(url) else url.get_backend_name()
    module, name, extra = ADBC if callable(url) else ADAPTERS.get(backend, ANY_OTHER)
    try:
        db = getattr(import_module(f"{__name__}.{module}"), name)(url, run, writable=writable)
    except ImportError as error:
        fix = f"the {extra!r} extra: pip install 'pca-ops[{extra}]'" if extra else "its SQLAlchemy driver"
        raise UserError(f"A {backend} database needs the module {error.name}. Install {fix}.") from None
    with closing(db), run.interruptible(db.interrupt):
        with db.translating():
            db.connect()
        yield db
