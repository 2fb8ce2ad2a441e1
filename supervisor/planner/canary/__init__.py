"""Decides which services have a canary, counts its requests and gives its verdict."""
