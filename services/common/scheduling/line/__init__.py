"""The waiting jobs in the order in which the scheduler takes them, and when each may start."""
