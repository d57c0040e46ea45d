"""What the queue file allows: limits, guarantees and fair shares."""
