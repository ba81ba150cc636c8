"""DAGs for the tests. Most take every argument from the run's conf, through a template."""

from datetime import UTC, datetime, timedelta
from importlib import import_module

from airflow.sdk import DAG, Asset, CronDataIntervalTimetable

from pca_airflow import operators as ops

JANUARY = {"start_date": datetime(2024, 1, 1, tzinfo=UTC), "end_date": datetime(2024, 1, 31, tzinfo=UTC)}
DAILY = CronDataIntervalTimetable("0 0 * * *", timezone="UTC")


def crash(key):
    def on_listed_tries(context, *_):
        if context["ti"].try_number in context["dag_run"].conf.get(key, []):
            raise ConnectionError("Crashed on purpose")

    return on_listed_tries


def from_conf(operator, **fixed):
    templates = {name: f"{{{{ dag_run.conf.get('{name}') }}}}" for name in operator.template_fields}
    return operator(task_id="job", **templates | fixed)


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
        pre_execute=lambda _: [import_module(f"pca_ops.{m}") for m in ("jobs", "warehouse.postgres")],  # untimed
    )

with DAG("daily", schedule=DAILY, **JANUARY):
    from_conf(ops.PCAFitTransformOperator)

with DAG("no_interval", schedule="@daily", **JANUARY):
    from_conf(ops.PCAFitOperator)

with DAG("native", render_template_as_native_obj=True):
    from_conf(ops.PCAFitTransformOperator)

with DAG("sql_file"):
    from_conf(ops.PCAFitTransformOperator, sql="sql/rows.sql", outlets=[Asset("own_name")])

with DAG("mapped", default_args={"conn_id": "mapped", "n_components": 2}):
    ops.PCAFitTransformOperator.partial(task_id="job", source_table="source").expand_kwargs(
        [{"model_name": name, "destination_table": f"{name}_scores"} for name in ("a", "b")]
    )
    ops.PCAFitOperator.partial(task_id="fit", source_table="source").expand(model_name=["c", "d"])
