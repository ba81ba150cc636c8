import pandas as pd
import pytest

from tests.support import oracle


class Months:
    """A synthetic source of 60 rows in each month of 2024, whose first feature climbs from month to month."""

    def __init__(self, db):
        self.db = db
        frame = oracle.table(12 * 60)
        month = frame["id"] // 60 + 1
        frame["x0"] += 40 * month
        frame["at"] = pd.to_datetime({"year": 2024, "month": month, "day": frame["id"] % 28 + 1})
        self.frame = frame
        db.put("source", frame)

    def run(self, job, month, **arguments):
        start = pd.Timestamp(2024, month, 1)
        window = {"time_column": "at", "window_start": start, "window_end": start + pd.DateOffset(months=1)}
        return self.db.run(job, **window | ({"n_components": 2} if job.startswith("fit") else {}) | arguments)

    def matrix(self, month):
        return oracle.features(self.frame[self.frame["at"].dt.month == month])

    def scores(self, month):
        return self.db.frame(
            f"SELECT * FROM scores WHERE id BETWEEN {month * 60 - 60} AND {month * 60 - 1} ORDER BY id"
        )

    def check(self, month, fitted_on, version):
        """That the month's scores are those of a fit on another, and say so."""
        scores = self.scores(month)
        assert set(scores["pca_model_version"]) == {version}
        oracle.Oracle(self.matrix(fitted_on), 2).check(scores, self.matrix(month))

    def standings(self):
        return [row[0] for row in self.db.query("SELECT standing FROM pca_model_versions ORDER BY model_version")]

    def promotions(self):
        return self.db.query("SELECT previous_version, model_version FROM pca_promotions ORDER BY promotion")


@pytest.fixture
def year(lite):
    return Months(lite)


@pytest.fixture
def any_year(db):
    return Months(db)
