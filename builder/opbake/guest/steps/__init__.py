"""The steps of a Containerfile. Each reads one JSON request."""
