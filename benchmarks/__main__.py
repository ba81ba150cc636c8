"""make bench, or for some suites only: make bench CASES="headline memory"."""

import argparse
import compileall
import os

from benchmarks import spark
from benchmarks.data import Warehouses
from benchmarks.suites import SUITES

suites = {suite.__name__: suite for suite in SUITES}
parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", help=f"any of: {', '.join(suites)}, spark; default: all")
parser.add_argument("--repeats", type=int, default=3, help="runs behind each median")
options = parser.parse_args()
chosen = options.suites or [*suites, "spark"]
if unknown := set(chosen) - {*suites, "spark"}:
    parser.error(f"there is no suite {unknown.pop()!r}")

for package in ("pca_ops", "plugins"):
    compileall.compile_dir(package, quiet=1)  # as pip does on install, and did for the peers' libraries

with Warehouses() as warehouses:
    os.environ["AIRFLOW_HOME"] = str(warehouses.folder / "airflow")
    for name in chosen:
        print(f"\n## {name}\n", flush=True)
        if name == "spark":
            spark.main()
            continue
        for number, row in enumerate(suites[name](warehouses, options.repeats)):
            print("|", " | ".join(map(str, row)), "|", flush=True)
            if number == 0:
                print("| --- " * len(row) + "|")
