"""The planner and the fold on a turned clock, for start estimates, backtests and what-ifs."""
