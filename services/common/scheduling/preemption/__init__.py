"""Who must leave so that a workload can start."""
