"""What a running service shows of itself: health, metrics and traces."""
