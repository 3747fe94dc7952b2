PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Naming other platforms builds again, and naming none keeps what is there.
INSTALLED := $(VENV)/.installed$(addprefix -,$(subst $() ,-,$(FUSEWRIGHT_PLATFORMS)))
KERNEL_SOURCES := $(shell find optimizer/native/csrc -type f)
CPP_FILES = $(shell find optimizer tests benchmarks -name '*.cc' -o -name '*.h' -o -name '*.cuh')
BENCHMARK_VENV := .venv-benchmark
BENCHMARK_INSTALLED := $(BENCHMARK_VENV)/.installed
# The oldest release that delivered models must run on, and one between it and the pinned one.
OLDER_RUNTIMES := 1.18.0 1.23.2
RUNTIME_VENVS := $(OLDER_RUNTIMES:%=$(VENV)/onnxruntime-%)

# The tests start hundreds of processes, and each would compile the whole source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install serve test test-production test-install test-docs benchmark benchmark-service
.PHONY: test-browser test-cuda test-runtimes lint format lock clean

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements.lock $(KERNEL_SOURCES)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"Fusewright needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev]'
	rm -f $(VENV)/.installed-*
	touch $(VENV)/.installed $@

serve: install
	@exec $(BIN)/fusewright serve

# Three processes fill two cores, since many tests wait for a server.
test: install
	$(BIN)/pytest --numprocesses 3 --dist loadfile

# The dashboard and report.html. Needs chromium.
test-browser: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m browser tests/optimizer/reporting tests/web

# The service's and the browser's tests again, and Schemathesis.
# Needs postgres, redis-server and weed (SeaweedFS).
test-production: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile --stack production -m '' \
		tests/app tests/service tests/store tests/web tests/worker

# Installs from a wheel at the lowest dependencies, from a git URL, by the Dockerfile's steps and as
# the client alone, and runs a job on each.
test-install: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m packaging tests/deployment tests/packaging

# The shell and Python examples of the README and the docs.
test-docs: install
	$(BIN)/pytest --numprocesses 2 -m docs tests/docs

# A job's check of the CUDA kernel, and its benchmark, with the emulator for a GPU.
test-cuda: install
	$(BIN)/pytest --numprocesses 2 -m emulated_gpu tests/optimizer/cuda

# Delivered models on older releases of ONNX Runtime, and on the pinned one.
test-runtimes: install $(RUNTIME_VENVS:%=%/.installed)
	RUNTIME_VENVS='$(RUNTIME_VENVS)' $(BIN)/pytest -m older_runtimes tests/older_runtimes

# 1.18 was built for NumPy 1. Its other requirements serve only its tools.
$(VENV)/onnxruntime-%/.installed: | install
	$(PYTHON) -m venv --without-pip $(@D)
	$(BIN)/pip --python $(@D) install --quiet --no-compile --no-deps --only-binary :all: \
		onnxruntime==$* $(if $(filter 1.18.%,$*),'numpy<2',numpy)
	touch $@

# See benchmarks/README.md. BENCHMARK_PYTHON names an environment that has its requirements.
benchmark: install $(if $(BENCHMARK_PYTHON),,$(BENCHMARK_INSTALLED))
	@$(or $(BENCHMARK_PYTHON),$(BENCHMARK_VENV)/bin/python) -m benchmarks.zoo \
		--fusewright $(BIN)/fusewright $(ARGS)

benchmark-service: install
	@$(BIN)/python -m benchmarks.service $(ARGS)

$(BENCHMARK_INSTALLED): benchmarks/requirements.txt
	test -x $(BENCHMARK_VENV)/bin/pip || $(PYTHON) -m venv $(BENCHMARK_VENV)
	$(BENCHMARK_VENV)/bin/pip install --quiet --requirement $<
	touch $@

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)

format: install
	$(BIN)/ruff check --fix
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(CPP_FILES)

# Run it after changing a dependency in pyproject.toml. It keeps the releases that still fit.
lock:
	$(or $(wildcard $(BIN)/uv),uv) pip compile pyproject.toml --extra dev --extra cuda --universal \
		--python-version 3.11 --no-header --no-annotate --quiet --output-file requirements.lock

clean:
	rm -rf $(VENV) $(BENCHMARK_VENV) build dist
	rm -rf .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
