"""Pure folds of the log, and the caches that are made from them."""
