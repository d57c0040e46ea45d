"""Questions about the past: the history index, and the answers that are built on it."""
