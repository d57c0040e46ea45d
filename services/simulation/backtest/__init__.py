"""Replays a period of work under other conditions, and sets that beside what happened."""
