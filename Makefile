ACCEL ?= cuda
PYTHON ?= python3

# Lets opbake and its tests install a missing Podman or mmdebstrap. On a terminal they ask first.
export OPBAKE_INSTALL ?= 1

.PHONY: image test test-full

image: .venv/ready
	.venv/bin/opbake build --accel "$(ACCEL)" $(ARGS)

test: .venv/ready
	.venv/bin/tox run

test-full: .venv/ready
	.venv/bin/tox run -e full

.venv/ready: pyproject.toml
	PYTHONPATH=builder $(PYTHON) scripts/make_venv.py .venv
	.venv/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[dev]"
	touch $@
