"""The runner's part in each scheduler."""
