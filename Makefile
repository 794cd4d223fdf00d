# Each target makes the virtual environment that it needs, from Python 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-oldest lint bench

demo: $(VENV)/plain
	$(BIN)/daskclust generate --rows 1e7 --features 6 -k 4 --noise 0.05 --seed 1 -o demo/data.parquet --overwrite
	$(BIN)/daskclust fit demo/data.parquet --seed 1 -o demo/result --overwrite
	@echo "Open demo/result/report.html in a browser."

test: $(VENV)/test
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pytest -n 2 --dist loadfile $(ARGS)

test-oldest: $(VENV)-oldest/test
	$(VENV)-oldest/bin/pytest -q tests/test_end_to_end.py tests/readers/test_read_libraries.py tests/cli/test_result_files.py

lint: $(VENV)/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "pip>=25.1"

$(VENV)/plain: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/test $(VENV)/lint $(VENV)/bench: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[all]" --group $(@F)
	@touch $@

# The oldest versions that pyproject.toml allows of the direct dependencies. pip cannot choose those, but uv can.
$(VENV)-oldest/test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --resolution lowest-direct --editable ".[all]" "pytest>=8"
	@touch $@
