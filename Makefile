PYTHON ?= python3
UV := .tools/uv/bin/uv
# Programs from conda-forge come first, where they are installed.
export PATH := $(CURDIR)/.tools/llama/bin:$(PATH):$(CURDIR)/.tools/bubblewrap/bin
export UV_PROJECT_ENVIRONMENT := $(CURDIR)/.venv
SYNC := $(UV) sync --quiet --inexact --python $(PYTHON)
# The tests start hundreds of processes, and each would compile its modules anew.
unexport PYTHONDONTWRITEBYTECODE
# The tests that need no Prefect server, database server, browser or model, and that make few whole runs.
QUICK := tests/core tests/tasks/stats tests/tasks/render tests/tasks/wire tests/adapters/test_prompt.py \
	-m "not slow" -k "not postgres"

.PHONY: demo test quick install lint pytest bench programs references docs

demo: $(UV)
	$(SYNC) --no-dev --extra local
	@sh scripts/install-programs.sh bwrap || true
	test -f demo/study.toml || .venv/bin/equipoise init prompt demo
	.venv/bin/equipoise run demo

test:
	$(MAKE) --jobs 2 --output-sync --no-print-directory programs install
	$(MAKE) --jobs 2 --no-print-directory --assume-old install lint pytest

pytest: install
	.venv/bin/pytest -n 3 --dist loadfile --no-loadscope-reorder

quick: install
	.venv/bin/ruff check
	.venv/bin/pytest -n 2 --quiet $(QUICK)

install: $(UV)
	$(SYNC) --all-extras

lint: install
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: install
	UV=$(UV) .venv/bin/python -m benchmarks $(ONLY)

references: $(UV)
	$(SYNC) --no-dev
	.venv/bin/python -m scripts.references

docs: $(UV)
	$(SYNC) --only-group docs
	.venv/bin/mkdocs build --strict

programs:
	@sh scripts/install-programs.sh llama-server stockfish chromium postgresql bwrap || true

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet "uv>=0.9"
