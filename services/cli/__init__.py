"""The wakeline command."""
