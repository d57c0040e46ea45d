"""Keeps what explains failures in the log, for the shim and the recorder alike."""
