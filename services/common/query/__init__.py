"""Answers from the log: views, subscriptions, the history index, and what is built on it."""
