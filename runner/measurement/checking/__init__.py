"""Decides whether a call is right. Each check is a function that returns a `Finding`."""
