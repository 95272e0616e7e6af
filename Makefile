PYTHON ?= python$(shell cat .python-version)
BIN = .venv/bin

.PHONY: demo test test-slow lint docs install

demo: install
	$(BIN)/vidframe train recipes/cc_svglp.toml

test: install
	$(BIN)/pytest -q

test-slow: install
	$(BIN)/pytest -q -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: install
	$(BIN)/typer vidframe.cli utils docs --name vidframe --title "Command line" --output docs/cli.md
	$(BIN)/python docs/make_api.py > docs/api.md

install: .venv/installed

.venv/installed: pyproject.toml .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@
