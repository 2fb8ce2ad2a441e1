"""Decides which proxies, domains and certificates a revision has."""
