"""The agent: it keeps one model server in step with the log, and says what the server holds."""
