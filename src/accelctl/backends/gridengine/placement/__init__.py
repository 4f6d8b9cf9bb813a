"""Decides how to ask Grid Engine for a job. Pure."""
