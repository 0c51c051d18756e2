"""Keeps what one implementation does to the process from reaching the others."""
