PYTHON ?= python3
UV := .tools/uv/bin/uv
# Programs from conda-forge come first, where they are installed.
export PATH := $(CURDIR)/.tools/llama/bin:$(PATH):$(CURDIR)/.tools/bubblewrap/bin
export UV_PROJECT_ENVIRONMENT := $(CURDIR)/.venv
SYNC := $(UV) sync --quiet --inexact --compile-bytecode --python $(PYTHON)
# The tests start hundreds of processes, and each would compile its modules anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench programs references docs

demo: $(UV)
	$(SYNC) --no-dev --extra local
	@sh scripts/install-programs.sh bwrap || true
	test -f demo/study.toml || .venv/bin/equipoise init prompt demo
	.venv/bin/equipoise run demo

test:
	$(MAKE) --jobs 2 --output-sync --no-print-directory programs lint
	.venv/bin/pytest -n 3 --dist loadfile --no-loadscope-reorder

lint: $(UV)
	$(SYNC) --all-extras
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: $(UV)
	$(SYNC) --all-extras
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
