"""Timers, cache control, sampling, telemetry, checks and kernel evidence."""
