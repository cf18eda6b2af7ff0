"""Python's exceptions: `frames` and `exceptions` read them from a log, and `meaning` says what they show."""
