"""One small log interface, and its JetStream, SQLite and memory backends."""
