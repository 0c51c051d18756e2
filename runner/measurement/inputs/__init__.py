"""Draws sets of inputs, copies them between guard bands, and binds calls to the copies."""
