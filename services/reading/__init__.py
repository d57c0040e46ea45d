"""Reading a log without writing to it: moments, replays, subscriptions and reports."""
