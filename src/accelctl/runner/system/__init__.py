"""Files, processes, signals and the runner's own transport."""
