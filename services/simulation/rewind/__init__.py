"""`wakeline simulate --from`: what would have happened after a moment in a log."""
