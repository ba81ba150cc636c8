"""Our fit against Spark ML's StandardScaler and PCA, on one cluster of two executors on this machine.

Each timing is a whole client process, so it includes the imports and a new Spark session. Run it with
`python -m benchmarks.spark [SMALL_ROWS LARGE_ROWS REPEATS]`.
"""

import json
import re
import subprocess
import sys
import time
import warnings
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

N_FEATURES, N_COMPONENTS = 50, 10
FEATURES = [f"x{j}" for j in range(N_FEATURES)]


class Timing(NamedTuple):
    seconds: float
    peak_mb: float
    ratios: list[float]  # of the variance, for each component


def main(sizes: tuple[int, int] = (500_000, 2_000_000), repeats: int = 3) -> None:
    from tests.support.spark import spark

    small, large = sizes
    with spark() as (url, folder):

        def timed(job: str, n_rows: int) -> Timing:
            return _timed(job, url, f"rows_{n_rows}", f"sqlite:///{folder / 'registry.db'}")

        (folder / "registry.db").touch()
        _create_tables(url, folder, sizes)
        for job in ("fit", "spark_ml"):  # the cluster's JVMs compile as they go
            timed(job, small)
        cases = [("fit", small), ("fit", large), ("spark_ml", large)]
        rounds = [[timed(*case) for case in cases] for _ in range(repeats)]
        scoring = [timed("fit_transform", n_rows).seconds for n_rows in (small, small, large)][1:]

    for _, ours, theirs in rounds:
        np.testing.assert_allclose(ours.ratios, theirs.ratios, rtol=1e-8)
    fit_small, fit_large, peer = (median(each.seconds for each in case) for case in zip(*rounds, strict=True))
    peak_small, peak_large, _ = (median(each.peak_mb for each in case) for case in zip(*rounds, strict=True))
    print(f"Spark, {N_FEATURES} features to {N_COMPONENTS} components. The explained variances agree to 1e-8.")
    print(f"  {large:,} rows: fit {fit_large:.1f} s, Spark ML {peer:.1f} s, ratio {peer / fit_large:.2f}x")
    print(f"  The client's peak memory: {peak_small:.0f} MB at {small:,} rows, {peak_large:.0f} MB at {large:,}")
    for job, (first, second), basis in [
        ("fit", (fit_small, fit_large), f"medians of {repeats}"),
        ("fit_transform", scoring, "one run each"),
    ]:
        slope = (second - first) / (large - small) * 1e6
        print(f"  {job}: {first:.1f} s and {second:.1f} s ({basis}), so {slope:.2f} s for each million rows more")


def _create_tables(url: str, folder: Path, sizes: tuple[int, int]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from tests.support import oracle

    session = _session(url)
    for n_rows in sizes:
        (place := folder / f"rows_{n_rows}").mkdir()
        for i, ids in enumerate(np.array_split(np.arange(n_rows), 8)):
            rows = oracle.table(len(ids), N_FEATURES, rows_seed=i).assign(id=ids)
            pq.write_table(pa.table(rows), place / f"{i}.parquet", use_dictionary=False)
        session.sql(f"CREATE TABLE {place.name} USING parquet LOCATION '{place}'")
    session.stop()


def _timed(*arguments: str) -> Timing:
    started = time.perf_counter()
    command = [sys.executable, "-m", "benchmarks.spark", "client", *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, check=True, timeout=900)
    return Timing(time.perf_counter() - started, **json.loads(done.stdout))


def _session(url: str) -> Any:
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    from pyspark.sql import SparkSession

    return SparkSession.builder.remote(url).getOrCreate()


def _spark_ml(url: str, table: str) -> list[float]:
    session = _session(url)
    from pyspark.ml import Pipeline
    from pyspark.ml.feature import PCA, StandardScaler, VectorAssembler

    stages = [
        VectorAssembler(inputCols=FEATURES, outputCol="raw"),
        StandardScaler(inputCol="raw", outputCol="scaled", withMean=True),
        PCA(k=N_COMPONENTS, inputCol="scaled", outputCol="scores"),
    ]
    ratios = Pipeline(stages=stages).fit(session.table(table)).stages[-1].explainedVariance.toArray().tolist()
    session.stop()
    return ratios


def _ours(job: str, url: str, table: str, registry_url: str) -> list[float]:
    import pca_ops

    model = {"registry_url": registry_url, "model_name": table}
    written = {"destination_table": f"{table}_scores"} if job == "fit_transform" else {}
    getattr(pca_ops, job)(url=url, source_table=table, n_components=N_COMPONENTS, **model, **written)
    return pca_ops.load_model(**model).components.explained_variance_ratio[0].tolist()


def _client(job: str, url: str, table: str, registry_url: str) -> None:
    ratios = _spark_ml(url, table) if job == "spark_ml" else _ours(job, url, table, registry_url)
    (peak_kb,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())  # getrusage counts the parent's
    print(json.dumps({"peak_mb": int(peak_kb) / 1024, "ratios": ratios}))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["client", *arguments]:
            _client(*arguments)
        case [small, large, repeats]:
            main((int(small), int(large)), int(repeats))
        case _:
            main()
