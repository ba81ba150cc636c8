"""From a table's name as a user typed it to the table."""

import re

from pca_ops.engines.connection import Connection
from pca_ops.engines.schema import TableName
from pca_ops.spec.errors import UserError, suggestion
from pca_ops.spec.text import match

_PART = re.compile(r'\s*(?:"((?:[^"]|"")+)"|`([^`]+)`|([^.]+?))\s*(?:\.|$)')


def find_table(db: Connection, typed: str, argument: str) -> TableName | None:
    """The table or view that the name means. A dot may part a schema from a name, or lie within the name."""
    for schema, name in dict.fromkeys([_split(db, typed), *_readings(typed)]):
        for place in db.search_path() if schema is None else filter(None, [match(schema, db.schemas(), argument)]):
            if found := match(name, db.tables(place), argument):
                return TableName(place, found)
    return None


def existing_table(db: Connection, typed: str, argument: str) -> TableName:
    if found := find_table(db, typed, argument):
        return found
    schema, name = _split(db, typed)
    places = db.search_path() if schema is None else [find_schema(db, schema, argument)]
    hint = suggestion(name, [table for place in places for table in db.tables(place)])
    raise UserError(f"{argument}: there is no table or view {typed!r} in {db.label}. {hint}")


def table_to_write(db: Connection, typed: str, argument: str) -> TableName:
    """The table that the name means, or that would be created under it."""
    if found := find_table(db, typed, argument):
        return found
    schema, name = _split(db, typed)
    db.sql.check_name(name, argument)
    return TableName(find_schema(db, schema, argument), name)


def find_schema(db: Connection, typed: str | None, argument: str) -> str:
    found = next(iter(db.search_path()), None) if typed is None else match(typed, db.schemas(), argument)
    if found is None and typed is None:
        raise UserError(f"{argument}: the connection to {db.label} has no default schema. Name one.")
    if found is None:
        raise UserError(
            f"{argument}: there is no schema {typed!r} in {db.label}. {suggestion(str(typed), db.schemas())} "
            "Create the schema first, or put a table name that holds a dot in double quotes."
        )
    return found


def _split(db: Connection, typed: str) -> tuple[str | None, str]:
    parts = [quoted.replace('""', '"') or ticked or bare for quoted, ticked, bare in _PART.findall(typed)]
    if len(parts) == 3 and parts[0].casefold() == db.catalog.casefold():
        del parts[0]
    return (parts[0], ".".join(parts[1:])) if len(parts) > 1 else (None, parts[0] if parts else typed)


def _readings(typed: str) -> list[tuple[str | None, str]]:
    return [(None, typed), *((typed[:i], typed[i + 1 :]) for i, char in enumerate(typed) if char == ".")]
