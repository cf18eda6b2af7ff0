"""The rules. Each returns a finding, or None where it does not apply."""
