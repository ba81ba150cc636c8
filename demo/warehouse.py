"""The demo warehouse. Every row is synthetic, drawn from a few hidden factors plus noise.

python -m demo.warehouse duckdb:///wh.duckdb
python -m demo.warehouse postgresql://user@host/db
"""

import sys
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

# Each measurement: its mean, its standard deviation, and its correlation with each hidden factor.
Law = dict[str, tuple[float, float, tuple[float, ...]]]

ROAST: Law = {  # factors: how dark the roast, how large the load, how wet the beans
    "drop_temp_c": (212, 6, (0.98, 0, 0)),
    "roast_minutes": (11.5, 1.1, (0.85, 0.48, 0)),
    "colour_agtron": (62, 9, (-0.98, 0, 0)),
    "weight_loss_pct": (15, 1.6, (0.9, 0, 0.38)),
    "acidity_ph": (5.1, 0.12, (0.97, 0, 0)),
    "load_kg": (60, 7, (0, 0.98, 0)),
    "gas_m3": (4.2, 0.5, (0.38, 0.9, 0)),
    "cooling_seconds": (210, 25, (0.15, 0.97, 0)),
    "green_moisture_pct": (11, 0.7, (0, 0, 0.98)),
    "drying_minutes": (5, 0.5, (0, 0.3, 0.93)),
}
PUMP: Law = {  # factors: the load, the weather
    "speed_rpm": (1450, 90, (0.98, 0)),
    "flow_m3h": (120, 14, (0.98, 0)),
    "pressure_bar": (6.2, 0.6, (0.97, 0)),
    "current_a": (38, 4, (0.97, 0.15)),
    "vibration_mms": (2.8, 0.4, (0.96, 0)),
    "bearing_temp_c": (61, 5, (0.55, 0.81)),
    "oil_temp_c": (48, 4, (0.3, 0.93)),
    "ambient_temp_c": (21, 4, (0, 0.98)),
}
SHOPPER: Law = {  # factors: loyalty, spending power
    "orders_per_year": (14, 3.5, (0.93, 0.1)),
    "days_since_order": (45, 11, (-0.9, 0)),
    "basket_eur": (70, 16, (0, 0.93)),
    "discount_share": (0.3, 0.07, (0.1, -0.88)),
}
DAYS_OF_READINGS = 100
DAYS_OF_VIBRATION = 7
READINGS_A_DAY = 4 * 24 * 6


def _draw(law: Law, n_rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Standardised measurements, and the factors behind them."""
    loadings = np.array([row[2] for row in law.values()])
    factors = rng.normal(size=(n_rows, loadings.shape[1]))
    noise = rng.normal(size=(n_rows, len(law))) * np.sqrt(1 - (loadings**2).sum(axis=1))
    return factors @ loadings.T + noise, factors


def _in_units(law: Law, z: np.ndarray) -> dict[str, np.ndarray]:
    return {name: (mean + sd * z[:, j]).round(3) for j, (name, (mean, sd, _)) in enumerate(law.items())}


def _plant_faults(law: Law, z: np.ndarray, count: int, rng: np.random.Generator) -> pa.Array:
    """Move one value of some rows across its mean, so that it looks ordinary alone and wrong beside the others."""
    faults: list[str | None] = [None] * len(z)
    for row in rng.choice(len(z), count, replace=False):
        j = rng.integers(len(law))
        z[row, j] -= np.copysign(3, z[row, j])
        faults[row] = list(law)[j]
    return pa.array(faults, pa.string())


def roasts(n_rows: int = 5000) -> pa.Table:
    """Batches of a coffee roaster. In twelve, `planted_fault` names a measurement that was falsified."""
    rng = np.random.default_rng(1)
    z, factors = _draw(ROAST, n_rows, rng)
    faults = _plant_faults(ROAST, z, 12, rng)
    style = np.array(["light", "medium", "dark"])[np.digitize(factors[:, 0], [-0.5, 0.5])]
    return pa.table({"id": np.arange(1, n_rows + 1), "style": style, **_in_units(ROAST, z), "planted_fault": faults})


def readings(first: date, last: date) -> pa.Table:
    """Four pumps, every ten minutes. In the last week of the first 100 days, pump_4 begins to vibrate more.

    Each day has its own seed, so a later `last` adds rows and changes none.
    """
    days = range((last - first).days + 1)
    steps, pump = np.divmod(np.arange(len(days) * READINGS_A_DAY), 4)
    read_at = np.datetime64(first, "us") + steps * np.timedelta64(10, "m")
    drawn, faults = [], []
    for day in days:
        rng = np.random.default_rng([2, day])
        drawn.append(_draw(PUMP, READINGS_A_DAY, rng)[0])
        faults.append(_plant_faults(PUMP, drawn[-1], 1, rng))
    z = np.concatenate(drawn) + np.random.default_rng(2).normal(scale=0.3, size=(4, len(PUMP)))[pump]  # its own normal
    is_late = np.arange(len(z)) >= (DAYS_OF_READINGS - DAYS_OF_VIBRATION) * READINGS_A_DAY
    z[(pump == 3) & is_late, list(PUMP).index("vibration_mms")] += 2
    names = np.array([f"pump_{i + 1}" for i in range(4)])
    head = {"id": np.arange(1, len(z) + 1), "machine": names[pump], "read_at": read_at}
    return pa.table({**head, **_in_units(PUMP, z), "planted_fault": pa.concat_arrays(faults)})


def customers(n_rows: int = 3000) -> pa.Table:
    """Shoppers, described by numbers and by categories."""
    rng = np.random.default_rng(3)
    z, factors = _draw(SHOPPER, n_rows, rng)
    loyalty, means = (factors + rng.normal(scale=0.4, size=factors.shape)).T
    channel = np.array(["store", "web", "app"])[np.digitize(loyalty, [-0.5, 0.5])]
    plan = np.array(["free", "plus", "premium"])[np.digitize(means, [0, 1])]
    return pa.table({"id": np.arange(1, n_rows + 1), "channel": channel, "plan": plan, **_in_units(SHOPPER, z)})


def documents(n_rows: int = 2000, width: int = 96) -> pa.Table:
    """Unit vectors that cluster by topic, as the embeddings of texts do."""
    rng = np.random.default_rng(4)
    topics = np.array(["billing", "delivery", "returns", "account", "hardware", "software"])
    topic = rng.integers(len(topics), size=n_rows)
    meaning = rng.normal(size=(len(topics), 16))[topic] + rng.normal(scale=0.5, size=(n_rows, 16))
    vectors = meaning @ rng.normal(size=(16, width)) + rng.normal(scale=0.5, size=(n_rows, width))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    embedding = pa.array(list(vectors.astype(np.float32)), pa.list_(pa.float32()))
    return pa.table({"id": np.arange(1, n_rows + 1), "topic": topics[topic], "embedding": embedding})


def tables(today: date | None = None, first: date | None = None) -> dict[str, pa.Table]:
    """The readings end today, so that a scheduled example finds rows in its latest interval."""
    today = today or datetime.now(UTC).date()
    return {
        "synthetic_roasts": roasts(),
        "synthetic_readings": readings(first or today - timedelta(DAYS_OF_READINGS), today),
        "synthetic_customers": customers(),
        "synthetic_documents": documents(),
    }


def _first_day(cursor: Any) -> date | None:
    """Of the readings already there. They keep their ids and values, since stored scores refer to them."""
    cursor.execute(
        "SELECT 1 FROM information_schema.tables "
        "WHERE table_name = 'synthetic_readings' AND table_schema = current_schema()"
    )
    if not cursor.fetchall():
        return None
    cursor.execute("SELECT CAST(min(read_at) AS date) FROM synthetic_readings")
    return cursor.fetchall()[0][0]


def create(path: Path, today: date | None = None) -> dict[str, Any]:
    """Put the tables in a DuckDB file, beside whatever else it holds. Returns its Airflow connection."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with duckdb.connect(path) as connection:
        for name, table in tables(today, _first_day(connection)).items():
            connection.register("generated", table)
            connection.execute(f"CREATE OR REPLACE TABLE {name} AS FROM generated")
    return {"conn_type": "duckdb", "host": str(path.resolve())}


def create_in_postgres(url: str, today: date | None = None) -> None:
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(url) as connection, connection.cursor() as cursor:
        for name, table in tables(today, _first_day(cursor)).items():
            cursor.adbc_ingest(name, table, mode="replace")
        connection.commit()


if __name__ == "__main__":
    match sys.argv[1:]:
        case [url] if url.startswith("duckdb:///"):
            create(Path(url.removeprefix("duckdb:///")))
        case [url] if url.startswith("postgresql://"):
            create_in_postgres(url)
        case _:
            sys.exit(__doc__)
