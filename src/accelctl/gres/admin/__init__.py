"""Reads and changes a real cluster's GPU configuration."""
