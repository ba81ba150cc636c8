"""The manual's examples run, and its reference is complete."""

import os
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import duckdb
import pytest

from pca_ops import Result
from pca_ops.cli.commands import COMMANDS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# In this order, as each builds on the one before.
RUNNABLE = ["cli-and-python.md", "tables.md", "recipes.md", "scaling.md", "life-cycle.md"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pages", "database"),
    [
        (RUNNABLE, "wh"),
        (["guides/composite-index.md"], "states"),
        (["guides/returns.md"], "market"),
        (["guides/sensors.md"], "plant"),
    ],
    ids=["manual", "index", "returns", "sensors"],
)
def test_the_examples_run(tmp_path, pages, database):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT), "PCA_OPS_URL": "duckdb:///wh.duckdb"}
    for page in pages:
        blocks = re.findall(
            r"^```(sh|python|sql)\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE
        )
        assert blocks, page
        for language, code in blocks:
            if language == "sql":
                with duckdb.connect(tmp_path / f"{database}.duckdb") as db:
                    assert all(db.execute(query).fetchall() for query in db.extract_statements(code)), code
            else:
                command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
                done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
                assert done.returncode == 0, f"{code}\n{done.stderr}"


def test_the_reference_names_every_argument_and_every_field_of_a_result():
    names = {field.name for each in [Result, *(c.spec for c in COMMANDS.values())] for field in fields(each)}
    reference = "".join((ROOT / "docs" / page).read_text() for page in ("arguments.md", "model.md"))
    assert names <= set(re.findall(r"`(\w+)`", reference))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
