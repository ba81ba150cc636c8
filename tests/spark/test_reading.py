"""Time zones, long rows and users' SQL on a cluster."""

from datetime import date, datetime, timedelta

import pytest

from pca_ops import UserError
from tests.support import oracle


@pytest.mark.parametrize(
    ("times", "windows"),
    [
        (
            [date(2024, 3, 9) + timedelta(n) for n in range(4)],
            [
                ({"window_start": "2024-03-10T00:00-06:00", "window_end": "2024-03-11T00:00-05:00"}, [1]),
                ({"window_start": "2024-03-11", "window_end": "2024-03-12", "time_zone": "Asia/Tokyo"}, [2]),
            ],
        ),
        (
            [datetime(2024, 11, 3, hour, 30) for hour in range(4)],
            [
                ({"window_start": "2024-11-03T06:00Z", "window_end": "2024-11-03T07:00Z"}, []),
                ({"window_start": "2024-11-03T07:00Z", "window_end": "2024-11-03T09:00Z"}, [1, 2]),
            ],
        ),
    ],
    ids=["dates", "timestamps"],
)
def test_a_window_reads_and_replaces_by_the_columns_clock(cluster, times, windows):
    cluster.put("source", oracle.table(4, 2).assign(seen=times))
    cluster.run("fit_transform", time_column="seen", n_components=1)
    zone = {"time_zone": "America/Chicago"} if isinstance(times[0], datetime) else {}
    for window, expected in windows:
        result = cluster.run("transform", time_column="seen", **zone, **window)
        scores = cluster.scores()
        assert list(scores["id"]) == [0, 1, 2, 3]
        assert list(scores["id"][scores["pca_run_id"] == result.run_id]) == expected


def test_executors_get_long_rows_in_small_batches(cluster, monkeypatch):
    from pca_ops.engines.spark import database as spark

    sizes, rows = [], spark.Spark.rows

    def measured(db, *arguments, **more):
        def measure(batches):
            import pyarrow as pa

            return (pa.record_batch({"n": [batch.nbytes]}) for batch in batches)

        found = rows(db, *arguments, **more)
        sizes.extend(row.n for row in found.frame.mapInArrow(measure, "n long").collect())
        return found

    monkeypatch.setattr(spark.Spark, "rows", measured)
    sql = "SELECT id, sin(id) AS x, cos(id) AS y, repeat('x', if(id < 100, 1, 8000)) AS note FROM range(0, 4000, 1, 1)"
    assert cluster.run("fit_transform", sql=sql, keep_columns="note").rows_written == 4000
    assert sum(sizes) > 30e6 and max(sizes) < 10e6


def test_a_json_path_is_no_parameter_and_a_wrong_value_is_masked(cluster):
    doc = "parse_json(concat('{\"temp\": ', id % 5, '}'))"
    sql = f"SELECT id, sin(id) AS x, docs[0]:temp::double AS y FROM (SELECT id, array({doc}) AS docs FROM range(30))"
    assert cluster.run("fit", sql=sql + " WHERE id >= :low", parameters={"low": 10}).rows_read == 20
    with pytest.raises(UserError, match="<:low>") as raised:
        cluster.run("fit", sql=sql + " WHERE id >= :low", parameters={"low": "hunter2"})
    assert "hunter2" not in str(raised.value)
