"""Which targets a change to the repository affects."""
