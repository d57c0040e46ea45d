"""Explains how a thing came to be as it is: what was logged, and what follows from that."""
