"""The runner's part in Grid Engine."""
