"""An exhaustive search that says what the scheduler should have done in a small cluster."""
