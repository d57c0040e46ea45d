"""Traces, as a pure projection of the steps of a fold."""
