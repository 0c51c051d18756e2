"""Typed schema, sizes, overrides and shared files. Nothing here loads torch."""
