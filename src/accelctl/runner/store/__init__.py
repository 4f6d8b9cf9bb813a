"""The files of a run directory and of a working directory, on the host that has them."""
