"""Where a job's files live, and how they travel: its run directory, working directory, logs and outputs."""
