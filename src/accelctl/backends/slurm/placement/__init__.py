"""Decides how to ask Slurm for a job. Pure."""
