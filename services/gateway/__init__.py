"""The gateway: a subscriber to the log that routes inference requests to replicas."""
