"""The pca_* tables: models, their versions, and the record of every committed job."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from pca_ops.engines.lookup import find_schema
from pca_ops.engines.roles import Warehouse
from pca_ops.engines.schema import ROW_ID, Column, Kind, TableName
from pca_ops.registry.migrations import FORMAT_TABLE, MIGRATIONS, columns_of
from pca_ops.spec.errors import UserError
from pca_ops.spec.values import instant

_ARROW = {
    Kind.TEXT: pa.string(),
    Kind.INTEGER: pa.int64(),
    Kind.FLOAT: pa.float64(),
    Kind.BOOLEAN: pa.bool_(),
    Kind.TIMESTAMPTZ: pa.timestamp("us", "UTC"),
    Kind.BINARY: pa.binary(),
}
_DECODE: dict[Kind, Callable[[Any], Any]] = {Kind.TIMESTAMPTZ: instant, Kind.BOOLEAN: bool, Kind.BINARY: bytes}


class Registry:
    """Access to the tables. Until the first write creates them, every read finds nothing."""

    def __init__(self, db: Warehouse, schema: str | None) -> None:
        self.db, self.schema = db, find_schema(db, schema, "registry_schema")
        self._found = 0  # the format, as last seen
        if 0 < self._format() < len(MIGRATIONS) and db.writable:  # a reader takes an older format as it is
            self._migrate()

    def _migrate(self) -> None:
        try:
            with self.db.transaction():
                self.prepare()
        except UserError as error:
            raise UserError(
                f"The registry in {self.db.label} has an older format, which a job that writes must migrate first, "
                f"with the right to alter its tables. That failed: {error}"
            ) from None

    def name(self, table: str) -> TableName:
        return TableName(self.schema, table)

    def table(self, table: str) -> sa.TableClause:
        return self.db.sql.table(self.name(table), (column.name for column in columns_of(table)))

    def _format(self) -> int:
        found = 0
        if self.db.exists(self.name(FORMAT_TABLE)):
            self.check_ours(FORMAT_TABLE, FORMAT_TABLE)
            found = self.db.values(sa.select(sa.func.max(self.table(FORMAT_TABLE).c.version)))[0] or 0
        if found > len(MIGRATIONS):
            raise UserError(
                f"The registry in {self.db.label} has format {found}, and this release of pca-ops knows formats "
                f"up to {len(MIGRATIONS)}. Upgrade pca-ops; nothing was changed."
            )
        self._found = found
        return found

    def exists(self) -> bool:
        return bool(self._found or self._format())

    def lock(self, name: str) -> None:
        """Keep out every other job that asks for this name, to the end of the transaction."""
        self.db.lock(f"{name} in {self.db.catalog or self.schema}")
        if not self.db.has_locks:  # any database can lock a row
            self.prepare()
            table = self.table(FORMAT_TABLE)
            self.db.execute(sa.update(table).values(version=table.c.version))

    def prepare(self) -> None:
        """Create or migrate the tables, inside the open transaction."""
        if self._found == len(MIGRATIONS) or self._format() == len(MIGRATIONS):
            return
        self.db.lock(f"the registry in {self.schema}")
        if (found := self._format()) < len(MIGRATIONS):
            from pca_ops.registry.upgrade import upgrade  # which uses this class

            self._found = len(MIGRATIONS)  # it reads the tables once they have the new columns
            upgrade(self, found)

    def check_ours(self, name: str, like: str) -> None:
        """What an interrupted job created has the columns of the table `like`, in one format or another."""
        found = [column for column in self.db.describe_table(self.name(name)).by_name if column != ROW_ID]
        first = next(migration.columns[like] for migration in MIGRATIONS if like in migration.columns)
        if len(found) < len(first) or found != [column.name for column in columns_of(like)[: len(found)]]:
            raise UserError(
                f"The table {self.name(name)} has a name that the registry needs, and isn't the registry's. "
                "It is untouched. Set registry_schema to another schema, or rename the table."
            )

    def select(self, table: str, columns: Iterable[str] = (), **equal: Any) -> list[dict[str, Any]]:
        """Rows as dicts with Python's own types. Each keyword is a column and the value that it must have."""
        if not (self.exists() and (stored := columns_of(table, self._found))):
            return []
        wanted = [_column(table, name) for name in columns] or columns_of(table)
        source = self.table(table)
        cells = (source.c[c.name] if c in stored else sa.null().label(c.name) for c in wanted)
        rows = self.db.execute(sa.select(*cells).select_from(source).where(*self._where(source, equal)))
        decoders = [_DECODE.get(column.kind, lambda value: value) for column in wanted]
        return [
            {c.name: None if v is None else decode(v) for c, decode, v in zip(wanted, decoders, row, strict=True)}
            for row in rows
        ]

    def insert(self, table: str, columns: Mapping[str, Any], **constants: Any) -> None:
        """Insert columns of values, as lists or as NumPy or Arrow arrays. NaN is stored as NULL."""
        arrays = {
            name: values
            if isinstance(values, pa.Array)
            else pa.array(values, _ARROW[_column(table, name).kind], from_pandas=True)
            for name, values in columns.items()
        }
        batch = pa.RecordBatch.from_pydict(arrays)
        slices = (batch.slice(first, 32_768) for first in range(0, batch.num_rows, 32_768))
        self.db.load(self.name(table), slices, constants)

    def insert_row(self, table: str, **values: Any) -> None:
        self.insert(table, {name: [value] for name, value in values.items()})

    def delete(self, table: str, **equal: Any) -> None:
        source = self.table(table)
        self.db.execute(sa.delete(source).where(*self._where(source, equal)))

    def _where(self, source: sa.TableClause, equal: Mapping[str, Any]) -> Sequence[Any]:
        def test(column: Any, value: Any) -> Any:
            if isinstance(value, datetime):
                return column == sa.literal_column(self.db.sql.literal(value))
            return column.in_(value) if isinstance(value, list) else column == value

        return [test(source.c[name], value) for name, value in equal.items()]


def _column(table: str, name: str) -> Column:
    return next(column for column in columns_of(table) if column.name == name)
