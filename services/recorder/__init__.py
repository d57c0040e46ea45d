"""The recorder logs a cluster that any scheduler runs, and writes nothing to it."""
