"""Builds, verifies and removes environments on a host."""
