"""Decides how `deploy --adopt` takes over Compose's containers and their data."""
