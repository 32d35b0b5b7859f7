export SEGUE_CACHE ?= $(HOME)/.cache/segue
export CARGO_TARGET_DIR ?= $(CURDIR)/target
export PATH := $(PATH):/usr/sbin:$(SEGUE_CACHE)/cmake/bin
# Wire tests mostly wait, so more of them can run at once than there are cores.
export RUST_TEST_THREADS ?= 4

SEGUE := $(CARGO_TARGET_DIR)/release/segue
PYTHON_BIN := $(SEGUE_CACHE)/python/bin
NODE_MODULES := $(SEGUE_CACHE)/node/node_modules

.PHONY: run build test lint bench deb

run: build
	@scripts/run $(SEGUE) $(BACKEND)

build:
	@scripts/setup build
	cargo build --release --locked

deb: build
	@scripts/package $(SEGUE) $(CARGO_TARGET_DIR)

test: lint
	cargo test --locked
	@# The wire tests of the query path, again, on the simulator of the newest Trino.
	SIMULATED_TRINO=483 cargo test --locked --test it -- --skip real_ \
		failover:: health:: instances:: outcomes:: pages:: resuming:: routing:: stickiness:: submission:: waiting::
	@# Runs each benchmark once, untimed.
	cargo test --locked --bench decisions

lint:
	@scripts/setup build engines test
	cargo fmt --check
	cargo clippy --locked --all-targets --all-features -- -D warnings
	shellcheck scripts/* load-tests/fuzz/instrument systemd/debian/p* .ci/run
	$(PYTHON_BIN)/ruff check --no-cache .
	$(PYTHON_BIN)/ruff format --no-cache --check .
	$(PYTHON_BIN)/mypy --strict --cache-dir=$(SEGUE_CACHE)/mypy load-tests
	NODE_PATH=$(NODE_MODULES) $(NODE_MODULES)/.bin/eslint .
	$(NODE_MODULES)/.bin/tsc

bench: build
	@scripts/setup engines test bench
	$(PYTHON_BIN)/python load-tests/run.py $(SEGUE) $(ONLY)
