"""The scheduler decides. It reads only the log."""
