"""What went wrong, grouped by its cause."""
