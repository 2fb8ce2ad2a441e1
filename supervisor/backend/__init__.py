"""The interfaces that a provider implements."""
