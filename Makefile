# Needs only Python 3.11 to 3.14. uv, which manages .venv, is installed into .tools.
PYTHON ?= python3
UV := .tools/bin/uv
# Containers often set this, and then each of the hundreds of processes that the tests start compiles the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint install

run: install
	@exec .venv/bin/agentruntime serve examples/quickstart.py $(FLAGS)

# Most tests wait more than they compute, so three processes share them even on two cores.
test: install
	.venv/bin/python -m tests.support.services
	$(TEST_WRAPPER) .venv/bin/pytest --numprocesses 3 --dist loadfile $(FLAGS)

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

install: $(UV)
	$(UV) sync --python $(PYTHON)

$(UV):
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 15) or sys.exit("Python 3.11 to 3.14 is needed: make PYTHON=...")'
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet uv
