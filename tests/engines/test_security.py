"""TLS, passwords and the least grants, as docs/guarantees.md gives them."""

import logging
import traceback
from contextlib import ExitStack

import pandas as pd
import pytest

import pca_ops
from pca_ops import PCAError, UserError, engines
from tests.support import databases, oracle, servers

pytestmark = pytest.mark.slow
on_servers = pytest.mark.parametrize("db", ["postgresql", "mariadb"], indirect=True)

PASSWORD = "Sw0rd f1sh@/:%=&"
GRANTS = {
    "postgresql": {
        "source": ["USAGE ON SCHEMA public", "SELECT ON source", "CONNECT ON DATABASE {db}"],
        "destination": ["USAGE, CREATE ON SCHEMA public", "CONNECT, TEMPORARY ON DATABASE {db}"],
    },
    "mariadb": {
        "source": ["SELECT ON source"],
        "destination": [
            "SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, INDEX, CREATE VIEW, CREATE TEMPORARY TABLES ON {db}.*"
        ],
    },
}


def role_for(db, use):
    """The URL of a new role that has the documented grants and no others."""
    name = db.parts.database
    if db.kind == "postgresql":
        role = name
        db.execute(f"REVOKE ALL ON DATABASE {name} FROM PUBLIC", "REVOKE ALL ON SCHEMA public FROM PUBLIC")
        db.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    else:
        role = f"{name}@localhost"
        db.execute(f"CREATE USER {role} IDENTIFIED BY '{PASSWORD}'")
    db.execute(*(f"GRANT {grant.format(db=name)} TO {role}" for grant in GRANTS[db.kind][use]))
    return db.url_with(username=name, password=PASSWORD)


def assert_no_password(*texts):
    assert not [text for text in map(str, texts) if "Sw0rd" in text or "f1sh" in text]


@on_servers
def test_the_least_grants_run_every_write_and_no_password_is_kept(db, new_db, caplog):
    caplog.set_level(logging.DEBUG)
    frame = oracle.table(48).assign(seen=pd.date_range("2024-01-01", periods=48, freq="h"))
    db.put("source", frame)
    destination = new_db(db.kind)
    urls = {"url": role_for(db, "source"), "destination_url": role_for(destination, "destination")}
    job = urls | {"time_column": "seen"}

    results = [
        db.run("fit_transform", **job, n_components=1),
        db.run("fit_transform", **job, n_components=2, write_disposition="merge"),
        db.run("transform", **job, window_start="2024-01-01", window_end="2024-01-02"),
        db.run("check_drift", **urls, sql="SELECT * FROM source"),
        db.run("promote", **urls, model_version=2),
    ]

    assert db.run("prune", **urls, keep=1)["removed"] == [1]
    assert destination.value("SELECT count(pc_2) FROM scores") == 48 and db.tables() == {"source"}
    assert_no_password(caplog.text, results, destination.snapshot())
    with db.refuses("denied"):
        db.run("fit_transform", url=urls["url"])


@on_servers
def test_no_error_shows_a_password(db, caplog):
    caplog.set_level(logging.DEBUG)
    db.put("source", oracle.table(20))
    role_for(db, "source")
    login = {"username": db.parts.database, "password": PASSWORD}
    for error, parts, arguments in [
        (UserError, {"password": PASSWORD + "!"}, {}),
        (UserError, {"database": "absent"}, {}),
        (pca_ops.TransientError, {"port": servers.free_port()}, {}),
        (UserError, {"query": {"no_such_option": "1"}}, {}),
        (UserError, {"query": {"connect_timeout": "soon"}}, {}),
        (UserError, {"password": None, "query": {"password": PASSWORD + "!"}}, {}),
        (UserError, {}, {"sql": "SELECT absent FROM source"}),
        (UserError, {}, {"sql": f"SELECT x0 FROM source WHERE absent = '{PASSWORD}'"}),
    ]:
        with pytest.raises(error) as raised:
            db.run("fit", url=db.url_with(**login | parts), **arguments)
        assert_no_password(*traceback.format_exception(raised.value))
    assert_no_password(caplog.text)


@pytest.mark.parametrize("password", ["Sw0rd@f1sh", "Sw0rd@f1sh/x", "Sw0rd@f1sh?x", "Sw0rd@f1sh:x"])
def test_a_password_that_is_not_percent_encoded_is_never_taken_for_a_host(password):
    with pytest.raises(PCAError, match="percent-encoded") as raised:
        engines.parse_url(f"postgresql://me:{password}@127.0.0.1/wh", "url")
    assert_no_password(raised.value)


@pytest.mark.parametrize(
    ("kind", "start", "verifying", "plain"),
    [
        ("postgresql", servers.postgres, "?sslmode=verify-full&sslrootcert=", "?sslmode=disable"),
        ("mariadb", servers.mariadb, "?ssl_ca=", "?ssl_disabled=true"),
    ],
    ids=["postgresql", "mariadb"],
)
def test_a_server_that_requires_tls(kind, start, verifying, plain, tmp_path):
    with ExitStack() as stack:
        try:
            url, folder = stack.enter_context(start(tls_only=True))
        except servers.NotInstalled as missing:
            pytest.skip(str(missing))
        db = databases.on_server(kind, url, f"{verifying}{folder / 'server.crt'}")
        db.put("source", oracle.table(20))
        db.run("fit")
        assert db.run("transform").rows_written == 20

        stranger, _ = servers.new_certificate(tmp_path, {})
        for options in [plain, f"{verifying}{stranger}", f"{verifying}{tmp_path / 'absent.crt'}"]:
            with db.refuses("(?i)encryption|transport|certificate|denied|ssl_ca"):
                db.run("transform", url=db.url.partition("?")[0] + options)
