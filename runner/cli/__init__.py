"""Commands, progress and exit codes. Nothing here loads torch."""
