PYTHON ?= python3
BIN := .venv/bin
PROTOS := scheduler/api/proto/placement.proto scheduler/agent/proto/podresources.proto
INSTALL_TESTS := tests/differential $(patsubst %,tests/e2e/test_%.py,direct history idle installs outages queues)
SLOW_TESTS := agent api cli dcgm deploy differential e2e fuzz history/test_keeping.py released soak/test_short_run.py test_loadtests.py

.PHONY: run test test-plane test-installs test-rest test-soak test-quick test-nodes test-training test-neighbours lint proto cluster loadtest soak bench test-versions lock

$(BIN)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

run: $(BIN)/.installed
	@echo "Open http://127.0.0.1:8080, or once it is ready try:"
	@echo "  curl -s 127.0.0.1:8080/v1/placements -d '{\"pods\": 16, \"gpus_per_pod\": 8}'"
	$(BIN)/berth serve --demo

# In parts, which `make --jobs=3 test` runs side by side.
test: test-plane test-rest test-installs test-soak

test-plane: $(BIN)/.installed
	BERTH_FIRST_PORT=12000 $(BIN)/pytest -o cache_dir=.pytest_cache/plane tests/e2e $(addprefix --ignore=,$(INSTALL_TESTS))

test-installs: $(BIN)/.installed
	BERTH_FIRST_PORT=2000 $(BIN)/pytest -o cache_dir=.pytest_cache/installs $(INSTALL_TESTS)

test-rest: $(BIN)/.installed
	$(BIN)/pytest --ignore=tests/differential --ignore=tests/e2e --ignore=tests/soak/test_short_run.py

test-soak: $(BIN)/.installed
	BERTH_FIRST_PORT=7000 $(BIN)/pytest -o cache_dir=.pytest_cache/soak tests/soak/test_short_run.py

test-quick: $(BIN)/.installed
	$(BIN)/pytest -m "not hypothesis" -k "not invariants_hold" $(addprefix --ignore=tests/,$(SLOW_TESTS))

test-nodes: $(BIN)/.installed
	$(BIN)/python -m tests.nodes

test-training: $(BIN)/.installed
	$(BIN)/python -m tests.nodes training

test-neighbours: $(BIN)/.installed
	$(BIN)/python -m tests.neighbours

lint: $(BIN)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

proto: $(BIN)/.installed
	$(BIN)/python -m grpc_tools.protoc -I . --python_out=. --pyi_out=. $(PROTOS)

cluster: $(BIN)/.installed
	$(BIN)/python -m tests.e2e.playground

test-versions: $(BIN)/.installed
	for version in 1.30 1.32 1.34; do \
		BERTH_K8S_VERSION=$$version $(BIN)/pytest tests/e2e/test_starting.py tests/e2e/test_life.py tests/e2e/test_contention.py || exit 1; \
	done

loadtest: $(BIN)/.installed
	$(BIN)/python -m loadtests.run

soak: $(BIN)/.installed
	$(BIN)/python -m loadtests.soak $(SOAK)

bench: $(BIN)/.installed
	$(BIN)/python -m loadtests.bench $(ONLY)

lock: $(BIN)/.installed
	$(BIN)/pip freeze --exclude-editable > constraints.txt
