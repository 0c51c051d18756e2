"""Typed schema, sizes, overrides and config files. Nothing here loads torch."""
