"""One short function for each job. These are the Python API, and what the operators and the CLI call."""
