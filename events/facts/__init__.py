"""What events say about things: the allow-list of fields that may enter the log."""
