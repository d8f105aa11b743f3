# Each target installs what it needs on Debian or Ubuntu, and asks for sudo only when something is missing.

# Where rustup puts cargo and Debian puts dockerd, which a fresh shell may not look in.
export PATH := $(or $(CARGO_HOME),$(HOME)/.cargo)/bin:$(PATH):/usr/sbin:/sbin
# GNU make before 4.4 looks a simple command up in the PATH that it was started with.
CARGO := env cargo

# Builds as you, and runs only the finished tests and benchmarks as root.
AS_ROOT := --config 'target."cfg(unix)".runner = ["$(CURDIR)/scripts/run-as-root"]'

.PHONY: build demo test lint bench deps test-deps

build: deps
	$(CARGO) build --locked --workspace

demo: build
	$(or $(CARGO_TARGET_DIR),target)/debug/tenure demo

# `make test ONLY=fencing` runs the tests with that in their name.
test: build test-deps
	$(CARGO) $(AS_ROOT) test --locked --workspace --no-fail-fast $(ONLY)

lint: deps
	scripts/install lint
	$(CARGO) fmt --all --check
	env rustfmt --edition 2024 --check integration/workload/main.rs
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(CARGO) check --locked --workspace
	shellcheck .ci/run scripts/*

bench: test-deps
	$(CARGO) build --locked --workspace --release
	scripts/run-as-root $(or $(CARGO_TARGET_DIR),target)/release/takeover-bench $(ARGS)

deps:
	scripts/install build

test-deps: deps
	scripts/install test
