"""Runs one task: starts its command, watches it, and says how it ended."""
