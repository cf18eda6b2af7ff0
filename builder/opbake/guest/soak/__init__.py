"""One training run under a watchdog. The watchdog imports no torch, and each rank is a process of its own."""
