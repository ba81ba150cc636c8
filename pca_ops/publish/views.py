"""A model's SQL as a view, which only another export of the same model may replace."""

import hashlib
import re

from pca_ops.engines.roles import Warehouse
from pca_ops.engines.schema import Relation, TableName
from pca_ops.registry import Registry
from pca_ops.registry.migrations import reserved_names
from pca_ops.spec.errors import UserError

_MARK = "exported_by_pca_ops_"
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.|'')*'|"(?:[^"]|"")*"|`[^`]*`""")
_NUMBER = re.compile(r"(?<![\w.])\d+\.?\d*(?:e[-+]?\d+)?", re.IGNORECASE)
_FORMAT_1_LAYERS = 5


def create(registry: Registry, db: Warehouse, view: TableName, model_name: str, select: str, source: Relation) -> None:
    """The owner is recorded in the view's own text, as an alias, which every database keeps.

    So the record can't outlive the view, or be lost in a dump, and it needs no right to write to the registry.
    """
    mark = _MARK + hashlib.sha256(model_name.encode()).hexdigest()[:16]
    with db.transaction():
        db.lock(f"view {view}")
        if view.name.casefold() in reserved_names() or view == source.table:
            raise _refusal(view, model_name)
        if exists := db.exists(view):
            text = db.view_definition(view) or ""
            if mark not in text and _unmarked_exporters(registry, text) != {model_name}:
                raise _refusal(view, model_name)
        # Replacing keeps the view's grants, but a database may allow it only with the same columns.
        if exists and db.transactional_ddl:
            columns = (db.describe_table(view).columns, db.describe_query(select, {}).columns)
            if len({tuple((column.name, column.native) for column in each) for each in columns}) > 1:
                db.execute(f"DROP VIEW {db.sql.ref(view)}")
        db.create_view(view, f"SELECT * FROM (\n{select}\n) {mark}", replace=exists)


def _refusal(view: TableName, model_name: str) -> UserError:
    return UserError(
        f"view: {view} is not a view that export-sql made for model {model_name!r}, as far as its definition shows, "
        "and is untouched. Choose another name, or drop it."
    )


def _unmarked_exporters(registry: Registry, definition: str) -> set[str]:
    """The models that this may be an export of, by the release of format 1, which left no mark.

    It must have that release's shape, with no filter or join added, and a version's own numbers to the last bit.
    """
    bare = _QUOTED.sub(" ", definition)
    words = re.findall(r"\w+", bare.casefold())
    if (
        _MARK in definition
        or "pca_unseen" not in definition
        or words.count("select") != _FORMAT_1_LAYERS + 1
        or {"where", "join", "having", "distinct"} & {*words}
    ):
        return set()
    numbers = {float(number) for number in _NUMBER.findall(definition)}
    limits = registry.select("pca_fit_stats", ["model_name", "model_version", "t2_limit"])
    exporters = set()
    for name, version in {(r["model_name"], r["model_version"]) for r in limits if r["t2_limit"] in numbers}:
        stored = {"model_name": name, "model_version": version}
        features = registry.select("pca_features", ["mean", "missing_share"], **stored)
        # Every later fit stores missing_share, and a version that was imported has no fit.
        was_fitted = registry.select("pca_runs", ["run_id"], **stored, job=["fit", "fit_transform"])
        if was_fitted and all(row["missing_share"] is None and abs(row["mean"]) in numbers for row in features):
            exporters.add(name)
    return exporters
