"""Databases as the first release left them. tests/registry/format_1/record.py says what they hold."""

import gzip
import re
from pathlib import Path

DUMPS = Path(__file__).parent.parent / "registry" / "format_1"


def restore(db):
    """Fill an empty database, and return it."""
    script = gzip.decompress((DUMPS / f"{db.product}.sql.gz").read_bytes()).decode()
    if db.kind == "mariadb":  # where the registry knows its tables by the database's name
        name = re.search(r"wh_[0-9a-f]{12}", script)[0]
        db.execute(f"DROP DATABASE IF EXISTS {name}", f"CREATE DATABASE {name}")
        db.url, db.parts = db.url_with(database=name), db.parts.set(database=name)
    with db.cursor() as cursor:
        if db.kind == "sqlite":
            cursor.executescript(script)
        elif db.kind == "mariadb":
            cursor.execute("SET sql_mode = DEFAULT")
            for statement in filter(str.strip, script.split(";\n")):
                cursor.execute(statement)
        else:
            cursor.execute(script)
    return db
