"""Finds what goes wrong while the history index is built. Incidents are groups of its rows."""
