"""Decides which local files are copied to the hosts, and where."""
