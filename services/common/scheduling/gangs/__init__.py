"""Pods that start together: who they are, how they start, and what they hold meanwhile."""
