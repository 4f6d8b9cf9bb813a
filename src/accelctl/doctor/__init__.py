"""Diagnoses machines, logs and targets; installs drivers and verifies stacks."""
