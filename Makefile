ACCEL ?= cuda
PYTHON ?= python3
TESTS ?= tests

# Allows missing system packages, such as Podman, to be installed. On a terminal you are asked first.
export OPBAKE_INSTALL ?= 1

.PHONY: image test test-full benchmark

image: .venv/ready
	.venv/bin/opbake build --accel "$(ACCEL)" $(ARGS)

test: .venv/ready
	.venv/bin/python scripts/install_test_tools.py
	.venv/bin/tox run

test-full: .venv/ready
	.venv/bin/python scripts/install_test_tools.py
	.venv/bin/tox run -e full -- $(TESTS)

benchmark: .venv/ready
	.venv/bin/python -m benchmarks $(ARGS)

.venv/ready: pyproject.toml
	PYTHONPATH=builder $(PYTHON) scripts/make_venv.py .venv
	.venv/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[dev]"
	touch $@
