BIN := .venv/bin
UV := .tools/bin/uv

.PHONY: demo test lint install bench

demo: install
	@PATH="$(CURDIR)/$(BIN):$$PATH" sh scripts/demo.sh

test: lint
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p rackwright
	$(BIN)/lint-imports

bench: install
	$(BIN)/python benchmarks/first_install.py

install: $(UV)
	$(UV) sync --frozen --quiet

$(UV):
	@sh scripts/install-uv.sh
