BIN := .venv/bin
UV := .tools/bin/uv
INSTALL := $(UV) pip install --python .venv --quiet --compile-bytecode --constraints constraints.txt
# Each test process gets one core, so its libraries must not start threads of their own.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --dist=worksteal

.PHONY: demo test test-examples test-slow lint docs benchmarks constraints

demo: .venv/installed
	@$(BIN)/bayeskit compare models/engel.toml

test: .venv/installed-dev
	$(PYTEST)

test-examples: .venv/installed-dev
	$(PYTEST) -m examples

test-slow: .venv/installed-dev
	$(PYTEST) -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: .venv/installed
	$(INSTALL) --group docs
	$(BIN)/zensical build --clean --strict

benchmarks: .venv/installed-dev
	$(INSTALL) --group benchmarks
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE PATH="$(CURDIR)/.tools/bin:$$PATH" \
		$(BIN)/python -m benchmarks $(SUITES)

constraints: $(UV)
	$(UV) pip compile pyproject.toml --all-extras --group dev --group docs --group benchmarks \
		--universal --upgrade --no-header --no-annotate --quiet --output-file constraints.txt

# Any Python will do for this. It runs elsewhere so that pyenv does not insist on .python-version.
$(UV):
	cd / && python3 -m venv "$(CURDIR)/.tools"
	.tools/bin/pip install --quiet uv

.venv/installed: pyproject.toml constraints.txt | $(UV)
	$(UV) venv --quiet --allow-existing .venv
	$(INSTALL) --editable .
	@touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --group dev
	@touch $@
