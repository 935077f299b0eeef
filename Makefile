PYTHON ?= python3
VENV ?= .venv
WORKERS ?= 2
BIN = $(abspath $(VENV))/bin

.PHONY: demo test lint

demo: $(VENV)/.with-core
	"$(BIN)/python" examples/demo.py

# Many tests start a Python of their own, which is quicker with bytecode even where it may not write any.
test: $(VENV)/.with-test
	"$(BIN)/python" -m compileall -q graphc passes backends cli.py
	"$(BIN)/python" -m pytest -n $(WORKERS) $(ARGS)

lint: $(VENV)/.with-lint
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	PYTHON="$(BIN)/python" .ci/typecheck

# pip comes last, so an environment that was left half made is made again.
$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-%: pyproject.toml | $(VENV)/bin/pip
	"$(BIN)/python" -m pip install --quiet --disable-pip-version-check --editable ".$(if $(filter core,$*),,[$*])"
	touch $@
