"""Building DeepSpeed's wheel for a Python environment on this machine, with no container engine."""
