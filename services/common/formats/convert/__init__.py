"""Turns the manifests of other systems into those of Wakeline."""
