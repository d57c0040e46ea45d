"""Declares models, pipelines and experiments, and reports on them."""
