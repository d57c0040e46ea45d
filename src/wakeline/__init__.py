"""Wakeline."""
