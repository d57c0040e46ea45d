"""What is said, and where: event types, records, terms, the causal gate and the log."""
