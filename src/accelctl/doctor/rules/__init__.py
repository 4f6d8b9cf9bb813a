"""The doctor's rules. Pure."""
