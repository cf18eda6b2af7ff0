ACCEL ?= cuda
PYTHON ?= python3
TESTS ?= tests
DEVICE_PYTHON ?= 3.12
WHEELS ?= device-wheels
REPORTS ?= dist/device
BUILDS ?= build/device

# Allows missing system packages, such as Podman, to be installed. On a terminal you are asked first.
export OPBAKE_INSTALL ?= 1

.PHONY: image test test-full device-wheels test-device benchmark

image: .venv/ready
	.venv/bin/opbake build --accel "$(ACCEL)" $(ARGS)

test: .venv/ready
	.venv/bin/python scripts/install_test_tools.py
	.venv/bin/tox run

test-full: .venv/ready
	.venv/bin/python scripts/install_test_tools.py
	.venv/bin/tox run -e full -- $(TESTS)

device-wheels: .venv/ready
	.venv/bin/python scripts/download_device_wheels.py "$(WHEELS)" "$(DEVICE_PYTHON)"

# It does not use .venv, which takes a network to make.
test-device:
	$(PYTHON) scripts/run_device_test.py --wheels "$(WHEELS)" --reports "$(REPORTS)" --builds "$(BUILDS)" $(ARGS)

benchmark: .venv/ready
	.venv/bin/python -m benchmarks $(ARGS)

.venv/ready: pyproject.toml
	PYTHONPATH=builder $(PYTHON) scripts/make_venv.py .venv
	.venv/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[dev]"
	touch $@
