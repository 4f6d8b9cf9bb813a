"""The runner's part in Slurm."""
