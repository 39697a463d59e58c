PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -p no:cacheprovider $(ARGS)

.PHONY: setup demo check test test-quick test-packages test-storage test-clusters test-long test-oldest faults soak bench lint stubs

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	scripts/install-packages python
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[sandbox,dev]'
	touch $@

demo: setup
	$(BIN)/moorage demo

check: setup
	$(MAKE) --no-print-directory --jobs=2 --output-sync=target lint test-quick

test-quick: setup
	$(PYTEST) -q -m "not root"

# Side by side, because the clusters' tests spend most of their time waiting on Kubernetes.
test:
	scripts/install-packages python
	$(MAKE) --no-print-directory --jobs=2 setup test-packages
	$(MAKE) --no-print-directory --keep-going --jobs=2 --output-sync=target test-storage test-clusters

test-packages:
	scripts/install-packages tests

# In a mount namespace of its own, or one that the other lane makes could keep its mounts alive.
# The tests with sandboxes of their own fill the time until the guest is done.
test-storage: setup
	unshare --mount $(PYTEST) tests --ignore=tests/cluster -m "not long"

test-clusters: lint
	$(PYTEST) tests/cluster -m "not long"

# Those that wait longest for Kubernetes' timers or for the emulated guest.
test-long: setup test-packages
	unshare --mount $(PYTEST) tests --ignore=tests/cluster -m long
	$(PYTEST) tests/cluster -m long

# On the oldest Kubernetes that the chart accepts.
test-oldest: setup test-packages
	MOORAGE_KUBERNETES=1.30 $(PYTEST) tests/cluster -m "not long"

faults: setup test-packages
	MOORAGE_FAULTS=all unshare --mount $(PYTEST) tests/faults/test_every_step.py \
		tests/volumes/test_postgres.py
	MOORAGE_FAULTS=all $(PYTEST) tests/cluster/test_move_faults.py tests/cluster/test_failover.py

soak: setup
	$(BIN)/python -m tests.soak $(ARGS)

bench: setup
	scripts/install-packages bench
	$(BIN)/python -m benchmarks $(ARGS)

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

stubs: setup
	$(BIN)/python -m grpc_tools.protoc -I src --python_out src --pyi_out src src/moorage/csi/proto/*.proto
