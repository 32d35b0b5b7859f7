export SEGUE_CACHE ?= $(HOME)/.cache/segue
export CARGO_TARGET_DIR ?= $(CURDIR)/target
export PATH := $(PATH):/usr/sbin:$(SEGUE_CACHE)/cmake/bin
# Wire tests mostly wait, so more of them can run at once than there are cores.
export RUST_TEST_THREADS ?= 4

# Packages and benchmarks use a build that is tuned by a profile. TUNED=no takes half the time.
TUNED ?= yes
BINARY := $(if $(filter yes,$(TUNED)),tuned,build)
SEGUE := $(CARGO_TARGET_DIR)/$(if $(filter yes,$(TUNED)),tuned,release)/segue
PYTHON_BIN := $(SEGUE_CACHE)/python/bin
HELM := $(SEGUE_CACHE)/helm/bin/helm
NODE_MODULES := $(SEGUE_CACHE)/node/node_modules

.PHONY: run build tuned deb tarball image test lint bench test-packages

run:
	@scripts/setup build
	@scripts/run $(BACKEND)

build:
	@scripts/setup build
	cargo build --release --locked

tuned: $(CARGO_TARGET_DIR)/tuned/segue
$(CARGO_TARGET_DIR)/tuned/segue: Cargo.toml Cargo.lock $(shell find src migrations -type f)
	@scripts/tune

deb tarball image: $(BINARY)
	@$(if $(filter deb,$@),scripts/setup deb)
	@scripts/package $@ $(SEGUE) $(CARGO_TARGET_DIR)

test: lint
	cargo test --locked
	@# The wire tests of the query path, again, on the simulator of the newest Trino.
	SIMULATED_TRINO=483 cargo test --locked --test it -- --skip real_ \
		failover:: health:: instances:: outcomes:: pages:: resuming:: routing:: stickiness:: submission:: waiting::
	@# Runs each benchmark once, untimed.
	cargo test --locked --bench decisions

lint:
	@scripts/setup build engines test deb
	cargo fmt --check
	cargo clippy --locked --all-targets --all-features -- -D warnings
	shellcheck scripts/* load-tests/fuzz/instrument load-tests/packages/guest systemd/debian/p* .ci/run
	@# Helm needs a conda client. Only CI insists on it.
	if [ -x $(HELM) ] || [ "$$CI" = true ]; then $(HELM) lint --strict --quiet deploy/helm/segue; fi
	$(PYTHON_BIN)/ruff check --no-cache .
	$(PYTHON_BIN)/ruff format --no-cache --check .
	$(PYTHON_BIN)/mypy --strict --cache-dir=$(SEGUE_CACHE)/mypy load-tests
	NODE_PATH=$(NODE_MODULES) $(NODE_MODULES)/.bin/eslint .
	$(NODE_MODULES)/.bin/tsc

bench: $(BINARY)
	@scripts/setup engines test bench
	$(PYTHON_BIN)/python load-tests/run.py $(SEGUE) $(ONLY)

# It needs root, for debootstrap and the containers.
test-packages: $(BINARY)
	@scripts/setup engines deb packages
	$(PYTHON_BIN)/python load-tests/run.py $(SEGUE) $(or $(ONLY),systemd image chart install)
