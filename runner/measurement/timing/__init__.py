"""Warms a call up and takes its samples: timers, the cache, and the order of turns."""
