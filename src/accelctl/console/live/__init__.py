"""What a running console knows of jobs, targets and machines."""
