"""The built-in workloads. Each is named by a file in conf/workload."""
