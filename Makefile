# Each target installs what it needs first; see scripts/with.

# Nodes keep their data here, because /tmp is often memory: too small, and fsync does nothing.
TARGET_DIR = $(shell cargo metadata --no-deps --format-version 1 | sed 's/.*"target_directory":"\([^"]*\)".*/\1/')
ON_DISK = mkdir -p "$(TARGET_DIR)/tmp" && TMPDIR="$(TARGET_DIR)/tmp"

.PHONY: build demo demo-postgres
.PHONY: test planted lint campaign fuzz
.PHONY: test-debezium test-spark test-install test-python-install
.PHONY: bench-binaries bench bench-postgres bench-mysql bench-ingest bench-mirror bench-python
.PHONY: fixtures python-proto console-picture

# The release binary, target/release/forebay.
build:
	@scripts/with rocksdb -- cargo build --locked --release --workspace --bin forebay

# Three nodes, a consumer that is down and a leader that is killed.
demo:
	@scripts/with rocksdb -- cargo build --locked --workspace --bin forebay --example demo
	@$(ON_DISK) "$(TARGET_DIR)/debug/examples/demo" "$(TARGET_DIR)/debug/forebay"

# A PostgreSQL mirror whose target goes down, and comes back.
demo-postgres:
	@scripts/with rocksdb -- cargo build --locked --workspace --bin forebay --example demo_postgres
	@$(ON_DISK) scripts/with postgres -- \
		"$(TARGET_DIR)/debug/examples/demo_postgres" "$(TARGET_DIR)/debug/forebay"

# Every test. ARGS go to `cargo test`: make test ARGS="--test cluster retries"
test: planted
	@$(ON_DISK) FOREBAY_PLANTED_BINARY="$(TARGET_DIR)/debug/forebay-planted" \
		scripts/with rocksdb grpcurl lab postgres mysql chromium promtool python s3 duckdb -- scripts/test $(ARGS)

# The server with bugs that the fault harness must catch. It is moved aside, so that it cannot pass
# for the real one.
planted:
	@scripts/with rocksdb -- cargo build --locked --workspace --bin forebay --bin forebay-jepsen \
		--features forebay/planted-bugs
	@cd "$(TARGET_DIR)/debug" && rm -f forebay-planted && cp forebay forebay-planted && rm forebay

lint:
	@scripts/with python -- ruff check --quiet .
	@scripts/with python -- ruff format --quiet --diff .
	@cd client/python && ../../scripts/with python -- mypy
	@scripts/with python -- python3 client/python/tools/generate.py --check
	@scripts/with linters -- cargo fmt --all --check
	@scripts/with rocksdb linters -- cargo clippy --locked --workspace --all-targets --all-features -- -D warnings

# ARGS go to the fault harness: make campaign ARGS="--seeds 1-40 --duration 90s --jobs 2"
campaign:
	@scripts/with rocksdb -- cargo build --locked --workspace --bins
	@scripts/with rocksdb lab postgres -- "$(TARGET_DIR)/debug/forebay-jepsen" campaign \
		--binary "$(TARGET_DIR)/debug/forebay" $(or $(ARGS),--seeds 1-4)

# ARGS are the seconds for each target, and the targets: make fuzz ARGS="600 frame"
fuzz:
	@scripts/with rocksdb -- scripts/fuzz $(ARGS)

# The tests with the real Debezium Server, which is a download of 780 MB. ARGS go to `cargo test`.
test-debezium:
	@$(ON_DISK) RUST_TEST_THREADS=$$(nproc) scripts/with rocksdb postgres mysql debezium-server -- \
		cargo test --locked --workspace --test debezium $(ARGS)

# Spark reads an export. It is a download of some hundred MB, and needs Java.
test-spark:
	@$(ON_DISK) scripts/with rocksdb postgres spark -- cargo test --locked --workspace --test spark $(ARGS)

# `cargo install` from a git URL and from the packaged crates. The first run takes an hour on two cores.
test-install:
	@scripts/with compilers -- scripts/test-install "$(TARGET_DIR)/install" $(ARGS)

# The Python SDK as users install it, with the newest libraries and with the oldest.
test-python-install:
	@$(ON_DISK) scripts/with rocksdb postgres mysql -- client/python/tools/check-install \
		cargo test --locked --workspace --test conformance python

bench-binaries:
	@scripts/with rocksdb -- cargo build --locked --release --workspace --bins

# Forebay, Kafka and JetStream in turn. Results go to target/bench.
# ARGS go to the benchmark: make bench ARGS="--systems forebay --workloads append,latency --runs 1"
bench: bench-binaries
	@$(ON_DISK) scripts/with peers -- "$(TARGET_DIR)/release/forebay-bench" compare \
		--binary "$(TARGET_DIR)/release/forebay" --out "$(TARGET_DIR)/bench" $(ARGS)

# A pipeline beside built-in replication and Debezium: make bench-postgres ARGS="--workloads bulk"
bench-postgres bench-mysql: bench-%: bench-binaries
	@$(ON_DISK) scripts/with $* debezium -- "$(TARGET_DIR)/release/forebay-bench-pipeline" $* \
		--binary "$(TARGET_DIR)/release/forebay" $(ARGS)

# Debezium's events, posted to three nodes: make bench-ingest ARGS="--events 200000 --runs 1"
bench-ingest: bench-binaries
	@$(ON_DISK) "$(TARGET_DIR)/release/forebay-bench" ingest --binary "$(TARGET_DIR)/release/forebay" $(ARGS)

# A versioned mirror's writes, lookups and export: make bench-mirror ARGS="--rows 100000 --lookups 1000"
bench-mirror: bench-binaries
	@$(ON_DISK) scripts/with postgres -- "$(TARGET_DIR)/release/forebay-bench" mirror \
		--binary "$(TARGET_DIR)/release/forebay" $(ARGS)

# The Python SDK's producer: make bench-python ARGS="--seconds 5 --runs 1"
bench-python: bench-binaries
	@$(ON_DISK) scripts/with python -- "$(TARGET_DIR)/release/forebay-bench" python \
		--binary "$(TARGET_DIR)/release/forebay" $(ARGS)

# This version's data directory, backup and API, for cli/tests/compatibility. Their files name the
# directory that they were made in, so that is a plain one.
fixtures:
	@scripts/with rocksdb -- cargo build --locked --workspace --bin forebay --example fixtures
	@TMPDIR=/tmp scripts/with postgres mysql -- "$(TARGET_DIR)/debug/examples/fixtures" "$(TARGET_DIR)/debug/forebay"

# The Python SDK's generated code, after a change to the .proto files.
python-proto:
	@scripts/with python -- python3 client/python/tools/generate.py

# Takes docs/console.png again.
console-picture:
	@scripts/with rocksdb -- cargo build --locked --workspace --bin forebay --example console_picture
	@$(ON_DISK) scripts/with postgres chromium -- \
		"$(TARGET_DIR)/debug/examples/console_picture" "$(TARGET_DIR)/debug/forebay" docs/console.png
