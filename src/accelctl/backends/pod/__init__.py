"""A TPU that exists already, with all its workers."""
