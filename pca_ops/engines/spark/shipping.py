"""Our code for the executors, so that a cluster needs no install of it."""

import tempfile
from pathlib import Path
from typing import Any
from zipfile import ZipFile

PACKAGE = Path(__file__).parents[2]
# The steps, and the classes that they are pickled with.
SHIPPED = (
    "core/*.py",
    "execution/*.py",
    "model/**/*.py",
    "spec/*.py",
    "steps/*.py",
    "engines/schema.py",
    "engines/batches.py",
)
EMPTIED = ("__init__.py", "engines/__init__.py")  # they import what an executor lacks


def ship(spark: Any) -> None:
    with tempfile.TemporaryDirectory(prefix="pca-ops-") as folder:
        path = Path(folder, "pca_ops.zip")
        with ZipFile(path, "w") as archive:
            for name in EMPTIED:
                archive.writestr(f"pca_ops/{name}", "")
            for file in (file for pattern in SHIPPED for file in PACKAGE.glob(pattern)):
                archive.writestr(f"pca_ops/{file.relative_to(PACKAGE).as_posix()}", file.read_bytes())
        spark.addArtifacts(str(path), pyfile=True)
