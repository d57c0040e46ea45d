"""The processes that fold the log, decide, append and act."""
