"""Workloads. Each seed picks a few of the public subclasses of `Workload` in the modules here."""
