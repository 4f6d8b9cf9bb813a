"""One machine, shared out by the runner's own queue."""
