"""Pins, gates and rollbacks where the scores are on Spark and the registry is elsewhere."""

import pandas as pd
import pytest

from pca_ops import UserError
from tests.support import oracle


def day(number):
    return {"time_column": "at", "window_start": f"2026-01-0{number}", "window_end": f"2026-01-0{number + 1}"}


def test_a_pin_a_late_merge_a_rollback_and_a_shrunken_source(cluster):
    rows = oracle.table(72).assign(at=pd.date_range("2026-01-01", periods=72, freq="h"))
    cluster.put("source", rows, files=1)
    cluster.registry.put("source", rows)
    for number in (1, 2):
        cluster.registry.run("fit", n_components=2, **day(number))
    cluster.run("promote", model_version=2, pin=True)

    held = cluster.run("fit_transform", **day(3))
    assert (held.model_version, held.scored_version, cluster.current()) == (3, 2, 2)
    matrix = oracle.features(rows)
    oracle.Oracle(matrix[24:48], 2).check(cluster.scores(), matrix[48:])

    cluster.run("promote", model_version=2)
    assert cluster.run("transform", write_disposition="merge", **day(1)).model_version == 2
    assert cluster.run("promote", model_version=1).tables_to_rescore == [f"{cluster.schema}.scores"]

    cluster.put("source", rows[:3], files=1)
    with pytest.raises(UserError, match="3 rows in place of 48"):
        cluster.run("transform")
