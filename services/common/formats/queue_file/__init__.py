"""Reads YuniKorn's `queues.yaml` into facts. The fold never imports this."""
