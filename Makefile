# Each target installs what it needs, unless that is already installed.
WORKERS ?= 5
# These tests hardly wait, so more workers than cores gain nothing.
UNIT_WORKERS ?= auto
PYTEST_ARGS ?=
BENCH ?=
ENGINES ?= all
PROGRAMS ?= gunicorn nginx postgres rabbitmq

.PHONY: demo test test-long test-unit test-engines lint docs bench
.PHONY: pip venv standins program-standins proxy-standin tools cluster sdks
# The installs that do not need each other run side by side.
MAKEFLAGS += --jobs=3

demo: venv
	@scripts/demo

# A script exits with 77 if a prerequisite is missing. The tests that need it are then skipped.
test test-long: OR_SKIP = || [ $$? = 77 ]
test: PROGRAMS = gunicorn nginx postgres
test: venv standins program-standins proxy-standin tools cluster sdks
	.venv/bin/pytest -n $(WORKERS) --maxschedchunk 1 -m 'not long' $(PYTEST_ARGS)

test-long: export FORK_COMMANDS = 0
test-long: venv standins program-standins proxy-standin tools cluster sdks
	.venv/bin/pytest -n $(WORKERS) --maxschedchunk 1 -m long $(PYTEST_ARGS)
	@# The proxy's tests again, with the version of HAProxy that users get.
	HAPROXY_VERSION=3.0 .venv/bin/pytest -n $(WORKERS) --maxschedchunk 1 \
		tests/docker/proxy tests/ssh/test_proxy.py

test-unit: export NO_SYSTEM_PACKAGES = 1
test-unit: venv
	.venv/bin/pytest -n $(UNIT_WORKERS) --maxschedchunk 1 -m '(unit or sim) and not slow' $(PYTEST_ARGS)

test-engines: venv standins proxy-standin tools
	@scripts/install-engines
	PYTHONPATH=tests .venv/bin/python -m support.engines $(ENGINES) $(PYTEST_ARGS)

lint: venv
	scripts/lint

docs: venv
	.venv/bin/python scripts/write-reference

bench: venv standins proxy-standin tools cluster
	PATH="$(CURDIR)/.venv/bin:$(CURDIR)/.tools/bin:$$PATH" .venv/bin/python -m bench $(BENCH)

pip:
	@scripts/install-venv --bare

venv: pip
	@scripts/install-venv
	@# Where PYTHONDONTWRITEBYTECODE is set, every command would compile the source again.
	@.venv/bin/python -m compileall -q agent supervisor providers library cli

standins:
	@scripts/make-standins $(OR_SKIP)

program-standins: pip standins
	@scripts/make-program-standins $(PROGRAMS) $(OR_SKIP)

proxy-standin: standins
	@scripts/make-proxy-standin $(OR_SKIP)

sdks: pip standins
	@scripts/install-sdks $(OR_SKIP)

# These run one after another, because they share the caches of apt and micromamba.
tools: standins
	@scripts/install-tools $(OR_SKIP)

cluster: tools
	@scripts/install-cluster || [ $$? = 77 ]
