"""Sizes the groups of a WorkerSet from a metric, with its state kept in a ConfigMap."""
