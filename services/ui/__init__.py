"""The web page: a read-only view of a log at any moment."""
