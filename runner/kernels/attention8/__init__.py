"""8-bit forward attention for Hopper. docs/workloads/attention.md describes the method."""
