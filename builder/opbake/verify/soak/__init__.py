"""The host's side of a soak: planning its runs, following them, and telling what went wrong."""
