PYTHON ?= python3
BIN := .venv/bin
LOCK := uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate

.PHONY: install run test lint bench openapi lock

install: .venv/.runtime

run: .venv/.runtime
	@$(BIN)/betahat serve --examples examples

# In their own order the slow files come first, so that neither worker is left alone at the end.
test: .venv/.dev
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder $(PYTEST_ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The peers are up to four times slower if freed memory goes back to the system, and BLAS must pick its own kernels.
bench: .venv/.benchmark
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=16000000000 \
		$(BIN)/python -m benchmarks.performance $(BENCH_ARGS)

openapi: .venv/.dev
	$(BIN)/python -m tests.service.openapi_file

# Needs uv. Pins stay as they are unless pyproject.toml rules them out, or UPGRADE=--upgrade is given.
# Some peers need an older pandas and protobuf, so the benchmarks' pins hold no others back.
lock:
	$(LOCK) $(UPGRADE) --group dev -o requirements/dev.txt
	$(LOCK) --group build -c requirements/dev.txt -o requirements/runtime.txt
	$(LOCK) --group build --extra dask -c requirements/dev.txt -o requirements/dask.txt
	$(LOCK) $(UPGRADE) --group benchmark -o requirements/benchmark.txt
	$(LOCK) $(UPGRADE) --group lowest --extra dask --resolution lowest-direct -o requirements/lowest.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "betahat needs Python 3.11 or later: try make PYTHON=python3.11")'
	@$(PYTHON) -m venv .venv

.venv/.runtime .venv/.dev .venv/.benchmark: .venv/.%: requirements/%.txt pyproject.toml | $(BIN)/pip
	@echo "Installing $< into .venv"
	@$(BIN)/pip install --quiet --disable-pip-version-check --require-hashes -r $<
	@$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation -e .
	@touch $@
