"""Readers that turn Kubernetes objects into facts, decoding only the fields on the allow-list."""
