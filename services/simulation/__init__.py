"""The production services on a simulated cluster, the memory log and virtual time."""
