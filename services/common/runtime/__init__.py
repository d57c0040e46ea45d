"""What every service shares: following the log, holding a term, and the sync."""
