"""What an image holds: the source of its SBOM, and of `diff`."""
