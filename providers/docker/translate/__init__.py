"""Translates Compose services into Engine API requests."""
