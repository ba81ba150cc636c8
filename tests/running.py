"""A pytest plugin for how the suite runs: which worker gets which tests, and what its processes inherit."""

import signal

import pytest
from xdist.scheduler import LoadFileScheduling

# Longest first, so that the workers end together. The files of a folder named here go to one worker, which starts
# their Airflow or Spark once. A file named beside its folder has servers of its own.
LONG = [
    "tests/airflow/",
    "tests/spark/",
    "tests/airflow/test_ui.py",
    "tests/faults/",
    "tests/airflow/test_compose.py",
    "tests/test_docs.py",
    "tests/test_older_airflow.py",
    "tests/test_packaging.py",
]


class LongestFirst(LoadFileScheduling):
    def _split_scope(self, nodeid):
        file = super()._split_scope(nodeid)
        return max((unit for unit in LONG if file.startswith(unit)), key=len, default=file)

    def _assign_work_unit(self, node):
        for unit in reversed(LONG):
            if unit in self.workqueue:
                self.workqueue.move_to_end(unit, last=False)
        super()._assign_work_unit(node)


@pytest.hookimpl(tryfirst=True)
def pytest_xdist_make_scheduler(config, log):
    return LongestFirst(config, log)


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would every process that a test sends one to.
    signal.signal(signal.SIGINT, signal.default_int_handler)
