FROM python:3.11-slim

WORKDIR /opt/pca-ops
COPY . .
# New volumes take their owner from these folders.
RUN pip install --no-cache-dir --constraint constraints.txt ".[demo]" \
    && useradd --create-home airflow \
    && install --directory --owner airflow /secrets /airflow /airflow/logs

USER airflow
ENTRYPOINT ["sh", "compose/start.sh"]
