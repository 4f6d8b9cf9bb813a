"""Looks at a machine: its GPUs, driver, libraries and Pythons."""
