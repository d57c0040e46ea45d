"""What this release can do that an earlier one could not. Each term's claim lists it."""

FEATURES: tuple[str, ...] = ()
