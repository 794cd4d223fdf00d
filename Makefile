# Each target makes the virtual environment that it needs, from Python 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

PLAIN := tests/pipeline/test_one_pipeline.py tests/io/readers/test_read_parquet.py tests/explain/test_advice.py

.PHONY: demo test test-slow test-quick test-newest test-oldest test-arm lint docs bench

demo: $(VENV)/plain
	$(BIN)/daskclust generate --rows 1e7 --features 6 -k 4 --noise 0.05 --seed 1 -o demo/data.parquet --overwrite
	$(BIN)/daskclust fit demo/data.parquet --seed 1 -o demo/result --overwrite
	@echo "Open demo/result/report.html in a browser."

# By default xdist leaves the files with the fewest tests to the end, and those are the longest.
PYTEST := PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

# The tests start many processes. With PYTHONDONTWRITEBYTECODE, each would parse the package anew.
test: $(VENV)/test
	$(BIN)/python -m compileall -q daskclust
	$(PYTEST) $(ARGS)

test-slow: $(VENV)/test
	$(PYTEST) -m slow $(ARGS)

# Every layer, in about a minute once the kernels are compiled.
QUICK := tests/test_layers.py tests/test_end_to_end.py tests/pipeline/test_one_pipeline.py tests/engine/test_steps.py \
	tests/model/test_model_files.py tests/maths/test_constraints.py tests/io/readers/test_read_parquet.py \
	tests/cli/test_flags.py tests/metrics/test_metrics.py tests/explain/test_advice.py

test-quick: $(VENV)/test
	$(PYTEST) -q $(QUICK)

# A plain install, with no extras. It gets pandas 3, which the extras hold back on Python 3.11.
test-newest: $(VENV)-newest/test
	$(VENV)-newest/bin/python -c "import pandas; assert int(pandas.__version__.split('.')[0]) >= 3"
	$(VENV)-newest/bin/pytest -q $(PLAIN)

test-oldest: $(VENV)-oldest/test
	$(VENV)-oldest/bin/pytest -q tests/test_end_to_end.py tests/io/readers/test_read_libraries.py tests/cli/test_result_files.py

# The kernels on an emulated ARM processor. It is too slow for CI.
KERNELS := tests/kernels/test_byte_products.py tests/kernels/test_screen_kernels.py tests/kernels/test_kernels.py

test-arm: | $(BIN)/pip
	tests/on_arm.sh $(VENV)-arm $(BIN)/python -q $(KERNELS) $(ARGS)

lint: $(VENV)/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# A broken link or anchor is an error.
docs: $(VENV)/docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . site
	@echo "Open site/docs/index.html in a browser."

bench: $(VENV)/bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "pip>=25.1"

$(VENV)/plain: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/test $(VENV)/lint $(VENV)/docs $(VENV)/bench: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[all]" --group $(@F)
	@touch $@

# The oldest versions that pyproject.toml allows of the direct dependencies. pip cannot choose those, but uv can.
$(VENV)-oldest/test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --resolution lowest-direct --editable ".[all]" "pytest>=8"
	@touch $@

$(VENV)-newest/test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --editable . pytest
	@touch $@
