import signal
import threading
import time

import pytest

from pca_airflow.worker import Worker
from pca_ops.spec.errors import Cancelled
from pca_ops.spec.run import Run


def test_a_cancel_that_is_missed_is_sent_again():
    run, cancels = Run(), threading.Semaphore(0)
    worker = Worker(run)

    def deaf_to_the_first_cancel():
        with run.interruptible(cancels.release):
            worker.stop()
            return cancels.acquire(timeout=60) and cancels.acquire(timeout=60)

    assert worker.call(deaf_to_the_first_cancel) is True


def test_a_stop_before_the_start_is_not_lost():
    run = Run()
    worker = Worker(run)
    worker.stop()
    with pytest.raises(Cancelled):
        worker.call(run.check)


def test_an_interrupted_wait_outlasts_the_job():
    run, ended = Run(), []

    def job():
        time.sleep(0.2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        with pytest.raises(Cancelled):
            run.sleep(60)
        time.sleep(0.2)
        ended.append(True)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            Worker(run).call(job)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert ended
