"""DAGs for the tests. Most take every argument from the run's conf, through a template."""

from datetime import UTC, datetime, timedelta
from importlib import import_module

import pendulum
from airflow.providers.openlineage.utils.selective_enable import enable_lineage
from airflow.sdk import DAG, Asset, CronDataIntervalTimetable, task_group

from pca_airflow import operators as ops
from pca_airflow.approval import PCAApprovalOperator

JANUARY = {"start_date": datetime(2024, 1, 1, tzinfo=UTC), "end_date": datetime(2024, 1, 31, tzinfo=UTC)}
DAILY = CronDataIntervalTimetable("0 0 * * *", timezone="UTC")


def crash(key):
    def on_listed_tries(context, *_):
        if context["ti"].try_number in context["dag_run"].conf.get(key, []):
            raise ConnectionError("Crashed on purpose")

    return on_listed_tries


def from_conf(operator, **fixed):
    templates = {name: f"{{{{ dag_run.conf.get('{name}') }}}}" for name in operator.template_fields}
    return operator(**{"task_id": "job"} | templates | fixed)


for operator in ops.PCAOperator.__subclasses__():
    with DAG(operator.job):
        from_conf(operator)

with DAG("retried"):
    from_conf(
        ops.PCAFitTransformOperator,
        retries=1,
        retry_delay=timedelta(0),
        pre_execute=crash("crash_before"),
        post_execute=crash("crash_after"),
    )

with DAG("timed"):
    from_conf(
        ops.PCAFitTransformOperator,
        execution_timeout=timedelta(seconds=8),
        pre_execute=lambda _: [import_module(f"pca_ops.{m}") for m in ("jobs", "engines.postgres.database")],  # untimed
    )

with DAG("daily", schedule=DAILY, **JANUARY):
    from_conf(ops.PCAFitTransformOperator)

with DAG("daily_fit", schedule="@daily", **JANUARY):
    from_conf(ops.PCAFitOperator)

# Chicago's clocks went forward on 10 March 2024.
MARCH = {
    name: pendulum.datetime(2024, 3, day, tz="America/Chicago") for name, day in [("start_date", 1), ("end_date", 20)]
}
for dag_id, schedule, dates in [
    ("in_the_dags_zone", "@daily", MARCH),
    ("in_the_timetables_zone", CronDataIntervalTimetable("0 0 * * *", timezone="America/Chicago"), JANUARY),
    ("in_tokyo", "0 0 * * *", {"start_date": pendulum.datetime(2024, 1, 1, tz="Asia/Tokyo")}),
]:
    with DAG(dag_id, schedule=schedule, **dates):
        from_conf(ops.PCAFitTransformOperator)

with DAG("by_timedelta", schedule=timedelta(days=1), start_date=JANUARY["start_date"]):
    ops.PCAFitOperator(task_id="job", conn_id="recent", source_table="source", time_column="ts", model_name="m")

with DAG("looped"):

    @task_group
    def again():
        def crash_second_iteration(context):
            if (context["ti"].region_index, context["ti"].try_number) == (1, 1):
                raise ConnectionError("Crashed on purpose")

        from_conf(ops.PCAFitOperator, retries=1, retry_delay=timedelta(0), pre_execute=crash_second_iteration)

    if hasattr(again, "loop"):  # since Airflow 3.4
        again.loop(max_iterations=2)


class Deaf(ops.PCAFitTransformOperator):
    """As a task is until its next heartbeat."""

    def on_kill(self):
        pass


with DAG("deaf"):
    from_conf(Deaf)

with DAG("unanswered"):
    (
        from_conf(ops.PCAFitOperator, promote=False)
        >> PCAApprovalOperator(task_id="approve", fit_task_id="job", response_timeout=timedelta(seconds=1))
        >> from_conf(ops.PCAPromoteOperator, task_id="promote", model_version=1)
    )

with enable_lineage(DAG("traced")):
    enable_lineage(from_conf(ops.PCAFitTransformOperator))

with DAG("native", render_template_as_native_obj=True):
    from_conf(ops.PCAFitTransformOperator)

with enable_lineage(DAG("sql_file")):
    enable_lineage(from_conf(ops.PCAFitTransformOperator, sql="sql/rows.sql", outlets=[Asset("own_name")]))

with DAG("mapped", default_args={"conn_id": "mapped", "n_components": 2}):
    ops.PCAFitTransformOperator.partial(task_id="job", source_table="source").expand_kwargs(
        [{"model_name": name, "destination_table": f"{name}_scores"} for name in ("a", "b")]
    )
    ops.PCAFitOperator.partial(task_id="fit", source_table="source").expand(model_name=["c", "d"])
