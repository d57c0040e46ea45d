"""Keeps the pods, the Service and the status of each WorkerSet."""
