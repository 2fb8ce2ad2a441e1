"""The daemon, which keeps the last good revision running."""
