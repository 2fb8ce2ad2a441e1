"""Decides which files `watch` follows, and what it does for an edit."""
