"""Reads and writes Slurm's own formats. Pure."""
