"""Prints events and results."""
