# Each target installs what it needs into .venv. The README has the same steps for Windows.
PYTHON ?= python3
BIN := .venv/bin
UV := .venv/uv/bin/uv
export PATH := $(CURDIR)/$(BIN):$(PATH)
# Without its compiled files, torch takes three times as long to import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lab docs export lint

demo: .venv/runtime
	$(BIN)/fgvc-nb demo

# Most tests spend their time starting Python, so a process on each core beats a thread on each.
test: .venv/dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --durations 10

lab: .venv/runtime
	$(BIN)/jupyter lab nbs/index.ipynb

CONDA := $(firstword $(shell command -v micromamba; command -v mamba; command -v conda; true))
QUARTO := $(if $(CONDA),$(CONDA) run --prefix $(CURDIR)/.venv/quarto quarto,quarto)

docs: .venv/dev .venv/quarto-ready
	$(BIN)/python site_scripts/prepare.py
	rm -rf _docs
	$(QUARTO) render _proc --quiet
	$(BIN)/python site_scripts/verify.py _docs

# After editing a notebook: format it, tidy it, and write its module.
export: .venv/dev
	$(BIN)/ruff format
	$(BIN)/nbdev-clean
	$(BIN)/nbdev-export

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

$(UV):
	$(PYTHON) -m venv .venv/uv
	.venv/uv/bin/python -m pip install --quiet --disable-pip-version-check uv

# uv finds the Python that .python-version names, or else downloads it.
.venv/python: .python-version | $(UV)
	$(UV) venv --quiet --seed --allow-existing .venv
	touch $@

.venv/quarto-ready: .venv/python
ifdef CONDA
	$(CONDA) create --quiet --yes --prefix $(CURDIR)/.venv/quarto --override-channels --channel conda-forge quarto
else
	$(UV) pip install --quiet --python $(BIN)/python quarto-cli
endif
	touch $@

.venv/runtime: pyproject.toml constraints.txt .venv/python
	$(UV) pip install --quiet --python $(BIN)/python --constraint constraints.txt --editable .
	touch $@

.venv/dev: pyproject.toml constraints.txt .venv/python
	$(UV) pip install --quiet --python $(BIN)/python --constraint constraints.txt --editable ".[dev]"
	touch $@ .venv/runtime
