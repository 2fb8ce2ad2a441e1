"""Decides which replicas of a running project have failed, and how the daemon replaces them."""
