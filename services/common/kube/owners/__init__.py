"""The kinds that make pods for a job, and the gangs that follow from them."""
