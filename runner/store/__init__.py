"""The run directory's format: write, read, migrate. Nothing here loads torch."""
