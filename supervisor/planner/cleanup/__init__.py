"""Decides which containers, volumes, networks and images are removed."""
