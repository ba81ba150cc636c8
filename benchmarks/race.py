"""Run contestants in turn as whole processes, and check that they agree."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from uuid import uuid4

import numpy as np

PCA_OPS = str(Path(sys.executable).with_name("pca-ops"))
OURS, PEERS = ("cli", "python", "operator"), ("tuned", "stock")

# A child's peak memory starts from its parent's, so a tiny parent stands between.
_STOPWATCH = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - started, usage.ru_maxrss / 1024)
sys.exit(status != 0)
"""


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float
    printed: str = ""

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def timed(*command):
    os.sync()  # or this run would pay for the last one's writes
    done = subprocess.run([sys.executable, "-S", "-c", _STOPWATCH, *command], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stdout}{done.stderr}")
    *printed, figures = done.stdout.strip().splitlines()
    return Timing(*map(float, figures.split()), printed[-1] if printed else "")


def medians(timings):
    return Timing(median(t.seconds for t in timings), median(t.megabytes for t in timings), timings[-1].printed)


class Race:
    """One table and one set of arguments. Every run writes a table that doesn't exist yet."""

    def __init__(self, warehouses, table, **arguments):
        self.db, self.table = warehouses.holding(table), table
        self.model_file = warehouses.folder / f"{uuid4().hex}.npz"
        source = {} if "sql" in arguments else {"source_table": table.name}
        self.arguments = {"url": self.db.url, "key_columns": table.keys, "n_components": 10} | source | arguments
        self.fitted = None  # the model that later jobs apply

    def run(self, who, job, destination=None, **changes):
        arguments = self.arguments | ({"destination_table": destination} if destination else {}) | changes
        if who in PEERS:
            hints = {"model_file": str(self.model_file), "key_is_uuid": self.table.variant == "uuid"}
            hints["standardize"] = self.table.variant != "array"
            return timed(sys.executable, "-m", "benchmarks.peers", who, job, json.dumps(arguments | hints))
        if job.startswith("fit"):
            self.fitted = arguments.setdefault("model_name", uuid4().hex)
        else:
            arguments = {name: value for name, value in arguments.items() if name != "n_components"}
            arguments["model_name"] = self.fitted
        if who == "cli":
            return timed(PCA_OPS, job.replace("_", "-"), "--json", *_options(arguments))
        timing = timed(sys.executable, "-m", "benchmarks.doors", who, job, json.dumps(arguments))
        return Timing(json.loads(timing.printed).get("own_seconds", timing.seconds), timing.megabytes, timing.printed)

    def compare(self, job, contestants, repeats):
        """Each contestant's median. The last is the peer that the others must agree with."""
        writes = job not in ("fit", "check_drift")
        if not job.startswith("fit") and not self.fitted:
            self.run("cli", "fit")
            self.run("tuned", "fit")
        timings = {who: [] for who in contestants}
        for _ in range(repeats):
            for who in contestants:
                self.clear(f"by_{who}")
                timings[who].append(self.run(who, job, f"by_{who}" if writes else None))
        *others, last = contestants
        for who in others:
            shares = [json.loads(timings[each][-1].printed)["explained_variance_ratio"] for each in (who, last)]
            np.testing.assert_allclose(*shares, rtol=1e-6)
        if writes:
            self.check_tables([f"by_{who}" for who in others], f"by_{last}")
        self.clear(*(f"by_{who}" for who in contestants))
        return {who: medians(found) for who, found in timings.items()}

    def clear(self, *tables):
        self.db.execute(*(f"DROP TABLE IF EXISTS {table}" for table in tables))
        if self.db.kind == "postgresql":
            self.db.execute("CHECKPOINT")

    def check_tables(self, tables, reference):
        """The row counts, and every figure of about one row in a hundred, matched by key."""
        is_uuid = self.table.variant == "uuid"
        sample = "CAST(id AS text) LIKE '%00'" if is_uuid else f"id % {1 if self.table.rows < 10_000 else 101} = 0"
        expected = self.db.frame(f"SELECT * FROM {reference} WHERE {sample} ORDER BY id")
        assert len(expected), "nothing to compare"
        for table in tables:
            assert self.db.value(f"SELECT count(*) FROM {table}") == self.db.value(f"SELECT count(*) FROM {reference}")
            found = self.db.frame(f"SELECT * FROM {table} WHERE {sample} ORDER BY id")
            for name in expected.filter(regex=r"^(pc_\d+|x\d+|scores|hotelling_t2|spe)$"):
                ours, theirs = (np.abs(np.array(rows[name].tolist(), float)) for rows in (found, expected))
                np.testing.assert_allclose(ours, theirs, atol=1e-5 * np.nanmax(theirs), err_msg=f"{table}.{name}")


def _options(arguments):
    for name, value in arguments.items():
        flag = f"--{name.replace('_', '-')}"
        yield from [flag] if value is True else [flag, ",".join(value) if isinstance(value, list) else str(value)]
