"""Finds, pulls and builds images on one engine."""
