import pytest

from tests.conftest import WITH_MYSQL


@pytest.fixture(
    params=[pytest.param(kind, marks=pytest.mark.slow) if kind == "duckdb" else kind for kind in WITH_MYSQL]
)
def db(request, new_db):
    """These tests run many jobs each, so `make quick` has only SQLite, which opens a file fastest."""
    return new_db(request.param)
