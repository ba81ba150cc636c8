"""False alarms and detection on public data, through real jobs: `make calibration`."""

import logging
import subprocess
import sys
import tempfile
import warnings
from contextlib import contextmanager
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

import pca_ops
from benchmarks.public_data import CASES

ALPHA = 0.01
SPLITS = 12
FAULT_DEVIATIONS = 4
ROBUST_PEERS = {
    "scikit-learn's `MinCovDet`": (
        sys.executable,
        "from sklearn.covariance import MinCovDet; peer = MinCovDet(random_state=0)",
    ),
    "robpy's `FastMCD`": (
        Path(sys.prefix, "robpy/bin/python"),
        "from robpy.covariance import FastMCD; peer = FastMCD(alpha=0.75, random_seed=0)",
    ),
}
_TIME_PEER = """import sys, time, numpy as np; {}
rows = np.frombuffer(sys.stdin.buffer.read()).reshape(-1, {}).copy()
started = time.perf_counter()
covariance = peer.fit(rows).covariance_
sys.stdout.buffer.write(np.append(time.perf_counter() - started, covariance).tobytes())
"""


@contextmanager
def warehouse():
    """Yields a function that fits a model on a DataFrame, through a DuckDB file."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "wh.duckdb")

        def fit(frame, name, **arguments):
            with duckdb.connect(path) as db:
                db.register("frame", frame)
                db.execute("CREATE OR REPLACE TABLE source AS FROM frame")
            place = {"url": f"duckdb:///{path}", "model_name": name}
            result = pca_ops.fit(**place, source_table="source", **arguments)
            return pca_ops.load_model(**place), result

        yield fit


def numbers_of(frame, model):
    return np.column_stack(
        [np.stack(frame[name]) if length else frame[name] for name, length in model.layout.numbers.items()]
    ).astype(float)


def with_faults(frame, model, seed):
    """Each row with one number, drawn at random, moved by a few of its deviations."""
    matrix, random = numbers_of(frame, model), np.random.default_rng(seed)
    cells = random.choice(np.flatnonzero(np.ptp(matrix, axis=0)), len(matrix))
    matrix[np.arange(len(matrix)), cells] += (
        random.choice([-1, 1], len(matrix)) * FAULT_DEVIATIONS * matrix.std(axis=0)[cells]
    )
    if any(model.layout.numbers.values()):
        return frame.assign(embedding=list(matrix))
    return frame.assign(**dict(zip(model.layout.numbers, matrix.T, strict=True)))


def excess(model, frame):
    """How far each row lies towards its limits: above 1 it is flagged."""
    scored, c = model.transform(frame, statistics=True), model.components
    groups = (
        frame[model.layout.group_by[0]].map(model.group_index).fillna(0).astype(int) if model.layout.group_by else 0
    )
    return np.nan_to_num(np.fmax(scored["hotelling_t2"] / c.t2_limit[groups], scored["spe"] / c.spe_limit[groups]))


def pyod_flags(fitted, model, *frames):
    """Its detector takes numbers alone, so categories and groups go in as indicators."""
    from pyod.models.pca import PCA

    labels = [
        (name, value) for name in [*model.layout.levels, *model.layout.group_by] for value in fitted[name].unique()[1:]
    ]

    def matrix(frame):
        return np.column_stack([numbers_of(frame, model), *(frame[name] == value for name, value in labels)])

    varies = np.ptp(matrix(fitted), axis=0) > 0
    detector = PCA(n_components=min(model.n_components, varies.sum()), contamination=ALPHA).fit(
        matrix(fitted)[:, varies]
    )
    return [detector.predict(matrix(frame)[:, varies]).mean() for frame in frames]


def rates(case, frame, seed, fit):
    fitted, fresh = case.split(frame, seed)
    (ours, _), (formulas, _) = (
        fit(fitted, f"{m} {seed}", limits=m, **case.arguments) for m in ("empirical", "parametric")
    )
    faulty = with_faults(fresh, ours, seed)
    sound, spoilt = ({"ours": excess(ours, rows), "formulas": excess(formulas, rows)} for rows in (fresh, faulty))
    theirs = pyod_flags(fitted, ours, fresh, faulty)
    return {
        "rows": len(fitted),
        "features": len(ours.features),
        **{name: (sound[name] > 1).mean() for name in sound},
        "pyod": theirs[0],
        # Both at the line that just `ALPHA` of the fresh rows cross.
        **{f"{name} found": (spoilt[name] > np.quantile(sound[name], 1 - ALPHA)).mean() for name in sound},
        "pyod found": theirs[1],
    }


def false_alarms():
    print("| Data | Fitted | False alarms | Range of splits | Formulas | pyod | Detected | Formulas | pyod |")
    print("| --- " * 9 + "|")
    for name, case in CASES.items():
        frame = case.load()
        n_splits = 1 if case.later else 4 if len(frame) > 20_000 else SPLITS - ("seen" in frame)
        with warehouse() as fit:
            found = pd.DataFrame([rates(case, frame, seed, fit) for seed in range(n_splits)])
        mean = found.mean()
        cells = [
            f"{mean['rows']:,.0f} × {mean['features']:.0f}",
            f"{mean['ours']:.1%}",
            f"{found['ours'].min():.1%} to {found['ours'].max():.1%}",
        ]
        cells += [f"{mean[key]:.1%}" for key in ("formulas", "pyod")] + [
            f"{share:.0%}" for share in mean.filter(like="found")
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def robust_fits(n_rows=200_000, n_features=20, k=3):
    """Synthetic rows, of which a fifth have one sensor far off."""
    from scipy.linalg import subspace_angles

    random = np.random.default_rng(0)
    rows = (
        random.normal(size=(n_rows, k)) @ random.normal(size=(k, n_features))
        + random.normal(size=(n_rows, n_features)) / 3
    )
    clean = np.linalg.eigh(np.cov(rows.T))[1][:, -k:]
    rows[random.random(n_rows) < 0.2, 0] += 6 * rows[:, 0].std()

    def show(name, components, seconds):
        print(f"| {name} | {np.degrees(subspace_angles(components, clean).max()):.3f}° | {seconds:.1f} s |", flush=True)

    print(f"| {n_rows:,} × {n_features} | Angle to the clean fit | Time |\n| --- | --- | --- |")
    frame = pd.DataFrame(rows).add_prefix("x").reset_index(names="id")
    with warehouse() as fit:
        for robust in (False, True):
            model, result = fit(frame, f"robust={robust}", robust=robust, n_components=k, standardize=False)
            show(
                f"pca-ops, `robust={str(robust).lower()}`, from DuckDB", model.components.coefficient[0], result.seconds
            )
    for name, (python, setup) in ROBUST_PEERS.items():
        done = subprocess.run(
            [python, "-W", "ignore", "-c", _TIME_PEER.format(setup, n_features)],
            input=rows.tobytes(),
            stdout=subprocess.PIPE,
            check=True,
        )
        seconds, *covariance = np.frombuffer(done.stdout)
        show(f"{name}, in memory", np.linalg.eigh(np.reshape(covariance, (n_features, -1)))[1][:, -k:], seconds)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["false_alarms", "robust_fits"]:
        {"false_alarms": false_alarms, "robust_fits": robust_fits}[part]()
        print()
