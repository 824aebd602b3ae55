PYTHON ?= python3
OLDEST_PYTHON ?= python3.11
NEWEST_PYTHON ?= python3.15
SCRIPTS := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
BIN := .venv/$(SCRIPTS)
UV := $(BIN)/uv --quiet --no-python-downloads

SYSTEM_PACKAGES := openssh-server openssh-client slurm-wlm munge iproute2 chromium fonts-dejavu-core
AS_ROOT = $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: demo test test-fast test-install test-oldest test-newest test-system system-packages

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed-dev .venv/operator/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

test-fast: .venv/installed-dev
	$(BIN)/pytest -m "not slow"

test-install: .venv/installed-dev
	$(BIN)/pytest tests/install

test-oldest: .venv/installed-dev
	$(call test-versions,$(OLDEST_PYTHON),lowest-direct,--extra gensim,)

# gensim has no build for the newest Python.
test-newest: .venv/installed-dev
	$(call test-versions,$(NEWEST_PYTHON),highest,,--ignore tests/vectors/test_export.py --ignore tests/vectors/test_fasttext.py -k "not gensim")

# Takes a Python, a resolution, further extras and pytest's flags. The test tools are installed
# second, so that they cannot raise the version of a dependency.
define test-versions
	$(UV) venv --clear --python $(1) .venv/$@
	$(UV) pip install --python .venv/$@ --resolution $(2) --requirements pyproject.toml \
		--extra cluster --extra report --extra s3 $(3)
	$(UV) pip freeze --python .venv/$@ > .venv/$@/versions.txt
	$(UV) pip install --python .venv/$@ --constraints .venv/$@/versions.txt --editable ".[test]"
	NUMBA_CACHE_DIR=$(CURDIR)/.venv/$@/numba .venv/$@/$(SCRIPTS)/pytest \
		@tests/install/broad.txt $(4)
endef

test-system: .venv/installed-dev system-packages
	$(AS_ROOT) $(BIN)/python -B -m pytest -p no:cacheprovider tests/system

system-packages:
	$(AS_ROOT) .ci/install-packages $(SYSTEM_PACKAGES)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	echo > $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	echo > $@

# Only for the schema that it ships. Installed as usual, it would hold other packages back.
.venv/operator/installed: .venv/installed
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target $(@D) dask-kubernetes==2026.3.0
	echo > $@
