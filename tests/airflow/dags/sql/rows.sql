SELECT * FROM source WHERE id >= :least AND id < {{ dag_run.conf['below'] }};
