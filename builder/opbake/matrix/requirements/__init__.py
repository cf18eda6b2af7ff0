"""What `pip:` and `extensions:` ask for: requirements, the files that list them, and local packages."""
