"""What runs in a worker: loads the workload, measures its cases, and sends their rows."""
