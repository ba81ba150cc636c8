#!/bin/sh
# The entry point of each Airflow container.
#   secrets   make the passwords and keys that don't exist yet
#   set-up    migrate Airflow's database, and seed the warehouse
#   ...       any other arguments go to `airflow`
set -eu

if [ "$1" = secrets ]; then
    draw() { [ -s "$SECRETS/$1" ] || python -c "import secrets; print(secrets.token_urlsafe($2))" >"$SECRETS/$1"; }
    for name in admin metadata warehouse session; do draw "$name" 18; done
    draw fernet 32
    draw jwt 64
    printf '{"admin": "%s"}\n' "$(cat "$SECRETS/admin")" >"$SECRETS/passwords.json"
    exit
fi

secret() { cat "$SECRETS/$1"; }
warehouse="warehouse:$(secret warehouse)@$WAREHOUSE_ADDRESS/warehouse"
export AIRFLOW_CONN_PCA_DEMO="postgres://$warehouse"
export AIRFLOW__DATABASE__SQL_ALCHEMY_CONN="postgresql+psycopg://airflow:$(secret metadata)@$METADATA_ADDRESS/airflow"
export AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE="$SECRETS/passwords.json"
export AIRFLOW__CORE__FERNET_KEY="$(secret fernet)="  # padded, as Fernet requires
export AIRFLOW__API__SECRET_KEY="$(secret session)"
export AIRFLOW__API_AUTH__JWT_SECRET="$(secret jwt)"

if [ "$1" = set-up ]; then
    airflow db migrate
    python -m demo.warehouse "postgresql://$warehouse"
    exit
fi
exec airflow "$@"
