"""From an Airflow connection to the URL that a job takes."""

import json
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import quote, unquote

import sqlalchemy as sa
from airflow.providers.common.compat.sdk import AirflowNotFoundException, BaseHook
from airflow.sdk.log import mask_secret

from pca_ops import engines
from pca_ops.engines import ConnectionFactory
from pca_ops.spec import values
from pca_ops.spec.errors import ArgumentError, UserError
from pca_ops.spec.run import Run

# What Airflow's MySQL extras and mysqlclient's `ssl` mapping are called in PyMySQL.
_MYSQL_SSL = {"ca": "ssl_ca", "capath": "ssl_capath", "cert": "ssl_cert", "key": "ssl_key", "cipher": "ssl_cipher"}
_MYSQL_HOOK_ONLY = {"client", "cursor", "charset", "iam", "aws_conn_id", "local_infile", "ssl", "ssl_mode"}
# A job connects on several threads, and Airflow 3.2 mixes up its answers to those that ask at once.
_ASKING = threading.Lock()


@dataclass(frozen=True)
class _SignIn:
    """Connects as a provider's hook does. All are equal, so that the URL alone says which database is meant."""

    hook: Any = field(compare=False, repr=False)

    def __call__(self) -> Any:
        with _ASKING:
            return self.hook.get_conn()


class PCAHook(BaseHook):
    """Gives the Python API an Airflow connection: `pca_ops.load_model(url=PCAHook("wh").get_url(), ...)`."""

    def __init__(self, conn_id: str, hook_params: Mapping[str, Any] | None = None, *, writes: bool = False) -> None:
        super().__init__()
        self.conn_id, self.hook_params, self.writes = conn_id, dict(hook_params or {}), writes
        self._sign_in: _SignIn | None = None

    def get_url(self, *, renewing: bool = False) -> sa.URL | ConnectionFactory | str | Callable[[], Any]:
        """A SQLAlchemy URL; for Spark an sc:// string; for an ADBC driver a function that connects.

        With `renewing`, and always for an IAM token, each new connection of a job asks for the password again.
        """
        url = self._current_url()
        # A hook knows ways of signing in that its URL loses, such as a key pair. Our own engines use their own drivers.
        if renewing and self._sign_in and url.get_backend_name() not in {*engines.ENGINES, "postgres", "mariadb"}:
            return ConnectionFactory(url, connect=self._sign_in)
        if isinstance(url, sa.URL) and url.password and (renewing or self._connection.extra_dejson.get("iam")):
            return ConnectionFactory(url, partial(self._renewed, url))
        return url

    def run(self, sql: str) -> None:
        """Commit one statement. Like a job, and unlike a provider's hook, it waits for a file that is in use."""
        address = engines.parse_url(self.get_url(), "conn_id")
        with engines.connect(address, Run(), writable=True) as db, db.transaction():
            db.execute(sql)

    def _renewed(self, first: sa.URL) -> sa.URL:
        try:
            with _ASKING:
                now = PCAHook(self.conn_id, self.hook_params)._current_url()
            return first.set(username=now.username, password=now.password)  # a job stays on its database
        except Exception as error:  # the first may still hold, and a task that is being stopped needs it to cancel
            self.log.warning("Connection %r could not be read again (%s).", self.conn_id, type(error).__name__)
            return first

    def _current_url(self) -> Any:
        try:
            self._connection = self.get_connection(self.conn_id)
        except AirflowNotFoundException:
            raise UserError(
                f"Airflow has no connection {self.conn_id!r}. Correct the id, add it under Admin > Connections, "
                f"or set AIRFLOW_CONN_{self.conn_id.upper()}."
            ) from None
        readers: dict[str, Callable[[], Any]] = {
            "duckdb": self._duckdb,
            "sqlite": self._sqlite,
            "postgres": self._postgres,
            "postgresql": self._postgres,
            "mysql": self._mysql,
            "mariadb": self._mysql,
            "adbc": self._adbc,
            "spark_connect": self._spark,
        }
        url = readers.get((self._connection.conn_type or "").replace("-", "_"), self._any_other)()
        if isinstance(url, sa.URL) and url.password:
            mask_secret(url.password)  # Airflow knows only the password field, not a token or one inside a URI
        return url

    def _provider_hook(self) -> Any:
        try:
            hook = self._connection.get_hook(hook_params=self.hook_params)
        except Exception as error:
            raise UserError(
                f"Connection {self.conn_id!r} of type {self._connection.conn_type!r} gives no hook: {error}. "
                "Correct its type or hook_params, or install the provider for that type."
            ) from None
        hook.connection = self._connection  # saves fetching it again
        return hook

    def _database(self) -> str | None:
        return self.hook_params.get("database") or self.hook_params.get("schema") or self._connection.schema

    def _no_file(self, name: str, kind: str) -> UserError:
        example = json.dumps({"conn_type": kind, "host": f"/data/warehouse.{kind}"})
        return UserError(
            f"Connection {self.conn_id!r} names no {name} file, so it would open an empty in-memory database. "
            f"Put the path in its Host field, as in {example}."
            + (" The URI duckdb:////path leaves Host empty." if kind == "duckdb" else "")
        )

    def _duckdb(self) -> sa.URL:
        hook = self._provider_hook()
        path = hook.get_database()
        if path.startswith(("md:", "motherduck:")):
            raise UserError(f"Connection {self.conn_id!r} is to MotherDuck, which isn't supported. Use a DuckDB file.")
        # In memory on purpose is a fine source: a query can read Parquet or CSV.
        on_purpose = ":memory:" in (hook.database, hook.connection_extra.get("database"), self._connection.host)
        if path == ":memory:" and not on_purpose:
            raise self._no_file("DuckDB", "duckdb")
        if hook.read_only and self.writes:
            raise UserError(
                f"Connection {self.conn_id!r} is read_only, and the job stores its results. "
                "Set destination_conn_id to a connection that may write."
            )
        settings = hook.get_connect_config()
        del settings["allow_community_extensions"]  # fixed once the database is open
        return sa.URL.create("duckdb", database=path, query=_as_query(settings))

    def _sqlite(self) -> sa.URL:
        # As the provider's hook reads it: a URI's path is split over the host and the schema.
        host, rest = self._connection.host or "", self._connection.schema
        path = unquote(f"{host}/{rest.lstrip('/')}" if rest else host).removeprefix("file:").partition("?")[0]
        if path in ("", ":memory:"):
            raise self._no_file("SQLite", "sqlite")
        return sa.URL.create("sqlite", database=path)

    def _postgres(self) -> sa.URL:
        # The hook's own URL drops sslmode and every other libpq option.
        hook, extras = self._provider_hook(), self._connection.extra_dejson
        options = {name: value for name, value in extras.items() if name not in hook.ignored_extra_options}
        options = {"options": hook.options, **extras.get("sqlalchemy_query", {}), **options}
        return self._server_url("postgresql", options, hook.get_iam_token if extras.get("iam") else None)

    def _mysql(self) -> sa.URL:
        extras = self._connection.extra_dejson
        options = {name: value for name, value in extras.items() if name not in _MYSQL_HOOK_ONLY}
        ssl = extras.get("ssl") or {}
        ssl = json.loads(ssl) if isinstance(ssl, str) else ssl
        options |= {_MYSQL_SSL.get(name, f"ssl_{name}"): value for name, value in dict(ssl).items()}
        if mode := str(extras.get("ssl_mode", "")).upper():
            options |= self._mysql_ssl_mode(mode, options)
        return self._server_url("mysql", options, self._mysql_token if extras.get("iam") else None)

    def _mysql_token(self, connection: Any) -> tuple[str, str, int]:
        token, port = self._provider_hook().get_iam_token(connection)  # PostgreSQL's hook gives the login too
        return connection.login, token, port

    def _mysql_ssl_mode(self, mode: str, options: dict[str, Any]) -> dict[str, Any]:
        modes: dict[str, dict[str, Any]] = {
            "DISABLED": {"ssl_disabled": True},
            "PREFERRED": {},
            "REQUIRED": {"ssl_check_hostname": False},  # any ssl option makes PyMySQL insist on TLS
            "VERIFY_CA": {"ssl_check_hostname": False},
            "VERIFY_IDENTITY": {"ssl_check_hostname": True},
        }
        if mode not in modes:
            raise UserError(f"ssl_mode {mode!r} of connection {self.conn_id!r} must be one of {', '.join(modes)}.")
        if mode.startswith("VERIFY") and not options.keys() & {"ssl_ca", "ssl_capath"}:
            raise UserError(f'ssl_mode {mode} of connection {self.conn_id!r} needs the extra "ssl": {{"ca": PATH}}.')
        return modes[mode]

    def _server_url(self, scheme: str, options: dict[str, Any], get_token: Callable[[Any], Any] | None) -> sa.URL:
        c = self._connection
        login, password, port = get_token(c) if get_token else (c.login, c.password, c.port)
        password = options.pop("password", password)
        place = (c.host or None, int(port) if port else None, self._database() or None)
        return sa.URL.create(scheme, login or None, password or None, *place, _as_query(options))

    def _adbc(self) -> sa.URL | Callable[[], Any]:
        hook = self._provider_hook()
        if "postgresql" not in hook.driver:
            return hook.get_conn
        # Our own adapter uses this driver too, and can also write.
        uri = hook.connection_extra_lower.get("db_kwargs", {}).get("uri") or self._connection.host or ""
        if "://" not in uri:
            ours = ("driver", "dialect", "entrypoint", "db_kwargs", "conn_kwargs")
            extras = self._connection.extra_dejson
            return self._server_url("postgresql", {k: v for k, v in extras.items() if k.lower() not in ours}, None)
        url = self._parsed(uri)
        login, password = url.username or self._connection.login, url.password or self._connection.password
        return url.set(drivername="postgresql", username=login or None, password=password or None)

    def _spark(self) -> str:
        c = self._connection
        host = (c.host or "localhost").removeprefix("sc://").rstrip("/")
        options = _as_query({"user_id": c.login or None, "token": c.password or None, **c.extra_dejson})
        address = f"{host}:{c.port}" if c.port else host
        return f"sc://{address}/" + "".join(f";{name}={quote(value, safe='')}" for name, value in options.items())

    def _any_other(self) -> sa.URL:
        hook = self._provider_hook()
        if not hasattr(hook, "get_sqlalchemy_engine"):
            raise UserError(
                f"Connection {self.conn_id!r} has type {self._connection.conn_type!r}, which isn't a SQL database. "
                "Use duckdb, sqlite, postgres, mysql, adbc, spark_connect or another type with a DbApiHook."
            )
        self._sign_in = _SignIn(hook)
        try:
            return self._parsed(hook.sqlalchemy_url)
        except NotImplementedError:
            return self._parsed(hook.get_uri())

    def _parsed(self, uri: str | sa.URL) -> sa.URL:
        try:
            return sa.make_url(uri)
        except (sa.exc.ArgumentError, ValueError):  # whose message may quote the password
            raise UserError(
                f"Connection {self.conn_id!r} gives no valid database URL. Check its host and port."
            ) from None


def _as_query(options: Mapping[str, Any]) -> dict[str, str]:
    given = {name: value for name, value in options.items() if value is not None}
    return {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in given.items()}


def parse_connections(rendered: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `urls`, from an operator's rendered fields."""
    parsed: dict[str, Any] = {}
    for name, value in rendered.items():
        parse = values.text if name.endswith("conn_id") else _mapping
        try:
            parsed[name] = None if values.is_blank(value) else parse(value)
        except ValueError as expected:
            raise ArgumentError(f"{name} must be {expected}.") from None
    return parsed


def _mapping(value: Any) -> dict[str, Any]:
    return dict(value) if isinstance(value, Mapping) else values.bindings(value)


def urls(
    conn_id: str | None,
    destination_conn_id: str | None = None,
    registry_conn_id: str | None = None,
    hook_params: Mapping[str, Any] | None = None,
    *,
    writes: bool = False,
) -> dict[str, Any]:
    """A job's `url`, `destination_url` and `registry_url`. `hook_params` belong to `conn_id` alone."""
    if not (conn_id or destination_conn_id or registry_conn_id):
        raise ArgumentError("conn_id is required: the id of the Airflow connection to the database.")
    hooks = {
        "url": conn_id
        and PCAHook(conn_id, hook_params, writes=writes and not (destination_conn_id or registry_conn_id)),
        "destination_url": destination_conn_id and PCAHook(destination_conn_id, writes=writes),
        "registry_url": registry_conn_id and PCAHook(registry_conn_id, writes=writes),
    }
    return {name: hook.get_url(renewing=True) for name, hook in hooks.items() if hook}
