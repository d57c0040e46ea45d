"""The pods that wait: whose turn it is, and which are worth another attempt."""
