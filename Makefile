PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo ui test quick lint faults bench calibration

# Each target installs only the extras that it needs, at the versions in constraints.txt.
$(VENV)/installed-%: pyproject.toml constraints.txt
	@echo "Installing pca-ops[$*] into $(VENV). This happens once, and takes a few minutes."
	@test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	@$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[$*]"
	@touch $@

demo: $(VENV)/installed-airflow
	@$(BIN)/python -m demo

ui: $(VENV)/installed-airflow
	@$(BIN)/python -m demo.ui

test: $(VENV)/installed-dev
	$(BIN)/pytest

quick: $(VENV)/installed-dev
	$(BIN)/pytest -m "not slow" tests/core tests/jobs/test_main_job.py tests/jobs/test_variants.py tests/test_spec.py tests/test_architecture.py

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

faults: $(VENV)/installed-dev
	$(BIN)/pytest tests/faults --kills 50 --rounds 20

bench: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks $(CASES)

# robpy asks for an older scikit-learn than it needs.
calibration: $(VENV)/installed-calibration
	@$(BIN)/python -m pip install --quiet --no-deps robpy==0.0.6
	$(BIN)/python -m benchmarks.calibration $(CASES)
