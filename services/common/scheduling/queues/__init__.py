"""Queues as the planner sees them: whose turn it is, who is over a limit, who may be preempted."""
