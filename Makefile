# Each target installs what it needs on Debian or Ubuntu, and asks for sudo only when something is missing.

# Where rustup puts cargo and Debian puts dockerd, which a fresh shell may not look in.
export PATH := $(or $(CARGO_HOME),$(HOME)/.cargo)/bin:$(PATH):/usr/sbin:/sbin
# GNU make before 4.4 looks a simple command up in the PATH that it was started with.
CARGO := env cargo

# Builds as you, and runs only the finished tests and benchmarks as root.
AS_ROOT := --config 'target."cfg(unix)".runner = ["$(CURDIR)/scripts/run-as-root"]'

TARGET := $(or $(CARGO_TARGET_DIR),target)
DIST := $(CARGO) build --locked --workspace --profile dist --bin tenure --bin tenure-watchdog

.PHONY: build dist portable package image install demo test test-upgrade lint bench scale chaos soak simulate mutants deps test-deps

build: deps
	$(CARGO) build --locked --workspace

dist: deps
	$(DIST)

# What leaves this machine has RocksDB compiled in, and none of the flags that point at the one in .deps.
portable: deps
	ROCKSDB_COMPILE=1 RUSTFLAGS= $(CARGO) build --locked --profile dist --target-dir $(TARGET)/package --bins

package: portable
	scripts/install package
	scripts/package $(TARGET)/package/dist $(TARGET)/package

IMAGE := tenure:$(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
image: portable
	scripts/stage $(TARGET)/package/dist /usr/local $(TARGET)/package/image
	docker build --file packaging/Dockerfile --tag "$(IMAGE)" $(if $(BASE),--build-arg "BASE=$(BASE)") $(TARGET)/package/image

PREFIX := /usr/local
install: portable
	$(if $(filter 0,$(shell id -u)),,sudo) scripts/stage $(TARGET)/package/dist "$(PREFIX)" "$(DESTDIR)$(PREFIX)"

demo: build
	$(TARGET)/debug/tenure demo

# `make test ONLY=fencing` runs the tests with that in their name.
test: test-deps
	$(CARGO) $(AS_ROOT) test --locked --workspace --no-fail-fast $(ONLY)

# `make test-upgrade FROM=/path/to/tenure` upgrades from a build of the previous release, and goes back to it.
test-upgrade: build test-deps
	$(if $(wildcard $(FROM)),,$(error give FROM, the previous release's tenure with its tenure-watchdog beside it))
	TENURE_PREVIOUS_BUILD=$(abspath $(FROM)) $(CARGO) $(AS_ROOT) test --locked --workspace --test scenarios --test operator \
		-- formats:: controller::an_upgrade

lint: deps
	scripts/install lint
	$(CARGO) fmt --all --check
	env rustfmt --edition 2024 --check integration/workload/main.rs
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(CARGO) check --locked --workspace
	PATH="$(CURDIR)/.deps/tools/bin:$$PATH" biome ci src/web
	shellcheck .ci/run scripts/* packaging/debian/p* examples/leases/*.sh
	flake8 --max-line-length=120 examples/leases
	mypy --strict --cache-dir=/dev/null examples/leases
	scripts/mutants --check

bench: ARGS ?= peers calm witness breakdown handoff busy leases turnover following sharing throughput
bench: test-deps
	scripts/install bench
	$(DIST) --bin bench
	PATH="$(CURDIR)/.deps/peers/bin:$$PATH" scripts/run-as-root $(TARGET)/dist/bench --page docs/benchmarks.md $(ARGS)

scale: test-deps
	$(DIST) --bin scale
	scripts/run-as-root $(TARGET)/dist/scale $(ARGS)

chaos: test-deps
	$(DIST) --bin chaos
	scripts/run-as-root $(TARGET)/dist/chaos $(ARGS)

simulate: deps
	$(CARGO) build --locked --workspace --release --bin simulate
	$(TARGET)/release/simulate $(ARGS)

mutants: deps
	scripts/mutants

soak: deps
	$(CARGO) build --locked --workspace --release --bin soak
	$(TARGET)/release/soak $(ARGS)

deps:
	scripts/install build

test-deps: deps
	scripts/install test
