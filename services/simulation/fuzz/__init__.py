"""Seeded runs: workloads and faults, and the rules that must hold through them."""
